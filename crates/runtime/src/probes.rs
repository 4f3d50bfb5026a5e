//! Short exercises of a booted device whose right answers are known. Each gives what it did, or where it went wrong.

use std::time::{Duration, Instant};

use lensing_chip::abi::kernels::{DelayArgs, RelayArgs};
use lensing_chip::abi::l1::{ARENA_END, ARENA_START};

use crate::{Buffer, CommandBuffer, Device, Error, Result};

/// One exercise.
pub type ProbeFn = fn(&Device) -> Result<String>;

/// Every exercise by its name, each relying on those before it.
pub const ALL: [(&str, ProbeFn); 3] = [("L1", l1), ("DRAM", dram), ("NoC", noc)];

/// Longer exercises, of orders that the documentation implies and only a card can confirm.
pub const ORDERS: [(&str, ProbeFn); 2] = [("transfers", transfers), ("multicast", multicast)];

/// Bytes in which no word repeats.
pub fn pattern(seed: u32, bytes: usize) -> Vec<u8> {
    (0..bytes as u32 / 4)
        .flat_map(|index| (index ^ seed << 24).wrapping_mul(0x9E37_79B1).to_le_bytes())
        .collect()
}

/// Appends a relay from `source`, and gives its target.
pub fn relay(
    device: &Device,
    commands: &mut CommandBuffer,
    label: &str,
    source: &Buffer,
) -> Result<Buffer> {
    let page_bytes = source.page_bytes();
    let target = device.allocate(page_bytes, 2 * device.grid().cores())?;
    commands.push(
        label,
        &RelayArgs {
            source: source.address(),
            target: target.address(),
            page_bytes,
            starved_core: 0,
        },
    );
    commands.keep(source);
    commands.keep(&target);
    Ok(target)
}

/// What a relay makes of `source`.
pub fn relayed(device: &Device, source: &[u8], page_bytes: u32) -> Vec<u8> {
    let grid = device.grid();
    let pages = source.chunks(page_bytes as usize).collect::<Vec<_>>();
    let mut relayed = Vec::new();
    for core in 0..grid.cores() {
        let (col, row) = grid.position(core);
        relayed.extend_from_slice(pages[col as usize]);
        relayed.extend_from_slice(pages[(grid.cols + row) as usize]);
    }
    relayed
}

/// Fails at the first byte that differs. `place` says where on the card the byte with that index was.
fn compare(
    device: &Device,
    found: &[u8],
    sent: &[u8],
    place: impl Fn(usize) -> String,
) -> Result<()> {
    let Some(at) = found
        .iter()
        .zip(sent)
        .position(|(found, sent)| found != sent)
    else {
        return Ok(());
    };
    let advice =
        "run `lensing reset`, and if it happens again check the card's seat and its power cable";
    let reason = format!(
        "{} gave {:#04x} for {:#04x}; {advice}",
        place(at),
        found[at],
        sent[at]
    );
    Err(Error::Unusable {
        device: device.name().to_owned(),
        reason,
    })
}

fn core_name(device: &Device, core: u32) -> String {
    format!("Tensix core {:?}", device.grid().position(core))
}

fn l1(device: &Device) -> Result<String> {
    const BYTES: usize = 64;
    let cores = device.grid().cores();
    let address = ARENA_END - BYTES as u32;
    for core in 0..cores {
        device.write_l1(core, address, &pattern(core, BYTES))?;
    }
    for core in 0..cores {
        let place = |_| format!("the L1 of {}", core_name(device, core));
        compare(
            device,
            &device.read_l1(core, address, BYTES)?,
            &pattern(core, BYTES),
            place,
        )?;
    }
    Ok(format!(
        "each of {cores} Tensix cores keeps what the host writes"
    ))
}

fn dram(device: &Device) -> Result<String> {
    const PAGE_BYTES: u32 = 16 << 10;
    let banks = device.dram_banks();
    let buffer = device.allocate(PAGE_BYTES, banks)?;
    let sent = pattern(1, buffer.bytes());
    device.write(&buffer, &sent)?;
    compare(device, &device.read(&buffer)?, &sent, |at| {
        format!("DRAM bank {}", at / PAGE_BYTES as usize)
    })?;
    Ok(format!(
        "each of {banks} banks keeps what the host writes, and the card sends it back"
    ))
}

pub(crate) fn noc(device: &Device) -> Result<String> {
    /// Two linked packets.
    const PAGE_BYTES: u32 = 17 << 10;
    let source = device.allocate(PAGE_BYTES, device.grid().cols + device.grid().rows)?;
    let sent = pattern(2, source.bytes());
    let mut commands = CommandBuffer::new();
    device.write(&source, &sent)?;
    let target = relay(device, &mut commands, "probe", &source)?;
    device.replay(&device.load(commands)?, &mut |_, _| {})?;
    compare(
        device,
        &device.read(&target)?,
        &relayed(device, &sent, PAGE_BYTES),
        |at| relayed_at(device, at as u32 / PAGE_BYTES),
    )?;
    Ok("reads, writes, multicasts and atomics reach every Tensix core on both NoCs".to_owned())
}

/// Repeats `round` for half a second of the host's time, and gives the number of rounds.
fn repeat(mut round: impl FnMut(u32) -> Result<()>) -> Result<u32> {
    const DURATION: Duration = Duration::from_millis(500);
    let started = Instant::now();
    let mut rounds = 0;
    while rounds == 0 || started.elapsed() < DURATION {
        round(rounds)?;
        rounds += 1;
    }
    Ok(rounds)
}

/// The card reads what the host has only just written, and the host what the card has only just sent.
fn transfers(device: &Device) -> Result<String> {
    let banks = device.dram_banks();
    let buffers = [
        device.allocate(64, 1)?,
        device.allocate(2048, banks)?,
        device.allocate(96 << 10, banks)?,
    ];
    let rounds = repeat(|round| {
        for buffer in &buffers {
            let sent = pattern(round, buffer.bytes());
            device.write(buffer, &sent)?;
            let place = |at| format!("byte {at} of {}, in round {round},", sent.len());
            compare(device, &device.read(buffer)?, &sent, place)?;
        }
        Ok(())
    })?;
    Ok(format!(
        "in {rounds} rounds, no read passed a write, and no completion its download"
    ))
}

/// Each relay passes on what the last one left, in three linked packets, and is started by a flag behind its command.
fn multicast(device: &Device) -> Result<String> {
    const PAGE_BYTES: u32 = 40_000;
    const STEPS: u32 = 3;
    let source = device.allocate(PAGE_BYTES, device.grid().cols + device.grid().rows)?;
    let mut commands = CommandBuffer::new();
    let mut target = source.clone();
    for _ in 0..STEPS {
        target = relay(device, &mut commands, "probe", &target)?;
    }
    let loaded = device.load(commands)?;
    let rounds = repeat(|round| {
        let sent = pattern(round, source.bytes());
        device.write(&source, &sent)?;
        device.replay(&loaded, &mut |_, _| {})?;
        let expected = (0..STEPS).fold(sent, |pages, _| relayed(device, &pages, PAGE_BYTES));
        compare(device, &device.read(&target)?, &expected, |at| {
            relayed_at(device, at as u32 / PAGE_BYTES)
        })
    })?;
    Ok(format!(
        "in {rounds} rounds, linked packets arrived whole and in order along every row and column"
    ))
}

fn relayed_at(device: &Device, page: u32) -> String {
    format!("NoC {} at {}", page % 2, core_name(device, page / 2))
}

/// Whether the delays of load macros count instructions when they are told to, on every Tensix core.
pub fn delays_count_instructions(device: &Device) -> Result<bool> {
    let expected = std::f32::consts::PI.to_bits();
    let mut commands = CommandBuffer::new();
    commands.push(
        "probe",
        &DelayArgs {
            result: ARENA_START,
            expected,
        },
    );
    device.replay(&device.load(commands)?, &mut |_, _| {})?;
    for core in 0..device.grid().cores() {
        if device.read_l1(core, ARENA_START, size_of::<u32>())? != expected.to_le_bytes() {
            return Ok(false);
        }
    }
    Ok(true)
}
