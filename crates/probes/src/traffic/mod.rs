//! The rows about the NoCs and DRAM. Where a row leaves its set-up open, this follows the program that measured it.

mod ports;
mod probe;

use anyhow::{Result, ensure};
use lensing_chip::grid::{CLOCK_HZ, CoreGrid, MAX_DRAM_BANKS, NocNode};
use lensing_chip::niu::{CONTROL_INCLUDE_SENDER, MAX_BYTES, MULTICAST, READ, WRITE};

use crate::conditions::Conditions;
use crate::median;
use crate::setup::Bench;
pub use probe::flood;
use probe::{Experiment, IN_DRAM, MAX_REQUESTS, ProbeSettings, SAMPLES, TrafficShape, noc};

const GRID: CoreGrid = CoreGrid::FULL;
/// What one core streams, and the distance between two cores' parts of a bank.
const STREAM_BYTES: u32 = 1 << 20;
fn core_at(col: u32, row: u32) -> Result<NocNode> {
    ensure!(
        col < GRID.cols && row < GRID.rows,
        "the grid has no Tensix core in column {col} of row {row}"
    );
    Ok(GRID.node(row * GRID.cols + col))
}

fn node(x: f64, y: f64) -> NocNode {
    NocNode {
        x: x as u8,
        y: y as u8,
    }
}

/// The figure of a row, or none if its conditions are not of a known form.
pub fn measure(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let forms = [
        batch,
        latency,
        multicast_rate,
        readers_of_banks,
        pages_over_banks,
        flows,
        ports::measure,
    ];
    for form in forms {
        if let Some(figure) = form(conditions, bench)? {
            return Ok(Some(figure));
        }
    }
    Ok(None)
}

/// The tests behind tt-metal's NoC estimator. With several senders it gives their median.
fn batch(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let (Some([count]), Some(bytes)) = (
        conditions.whole("# x "),
        conditions.bytes("x # B per barrier"),
    ) else {
        return Ok(None);
    };
    if conditions.says(" stateful") {
        return Ok(None);
    }
    // The stock calls cut a longer unicast into packets.
    let packets = if bytes.is_multiple_of(MAX_BYTES) && !conditions.says("multicast") {
        bytes / MAX_BYTES
    } else {
        1
    };
    let count = count.saturating_mul(packets);
    let bytes = bytes / packets.max(1);
    let settings = |control, node| {
        ProbeSettings::new(TrafficShape::Batch, conditions, control, node, count, bytes)
    };
    let own = core_at(0, 0)?;
    let control = if conditions.says("writ") { WRITE } else { READ };
    let jobs = if conditions.says("multicast") {
        let patterns = ["row of #", "column of #", "# receivers"];
        let Some([receivers @ (1..)]) = patterns
            .iter()
            .find_map(|pattern| conditions.whole(pattern))
        else {
            return Ok(None);
        };
        // The receivers are the start of the first line. The senders are too, or else that of the second.
        let loops_back = conditions.says("loopback") && !conditions.says("no loopback");
        let control = if loops_back {
            MULTICAST | CONTROL_INCLUDE_SENDER
        } else {
            MULTICAST
        };
        let line = |across, length| -> Result<Vec<_>> {
            (0..length)
                .map(|along| {
                    if conditions.says("column") {
                        core_at(across, along)
                    } else {
                        core_at(along, across)
                    }
                })
                .collect()
        };
        let is_linked = !conditions.says("unlinked")
            && !conditions.says("not linked")
            && conditions.says("linked");
        let settings = ProbeSettings {
            group: is_linked.into(),
            ..settings(control, own).to_line(&line(0, receivers)?)
        };
        let sender_count = if conditions.says("many senders") {
            receivers
        } else {
            1
        };
        let senders = line((!loops_back).into(), sender_count)?;
        senders
            .into_iter()
            .map(|sender| (sender, settings))
            .collect()
    } else if conditions.says("sharded DRAM") {
        vec![(
            own,
            settings(control, bench.dram_ports().node(0, noc(conditions))),
        )]
    } else if conditions.says("shared row or column") {
        vec![(
            own,
            settings(control, core_at(conditions.says("no shared").into(), 1)?),
        )]
    } else {
        return Ok(None);
    };
    Ok(median(Experiment::new(bench, jobs)?.cycles()))
}

/// blackhole-py's single writes.
fn latency(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let (Some([x, y, to_x, to_y]), Some(bytes)) = (
        conditions.all("write ( # , # ) to ( # , # )").next(),
        conditions.bytes("; # B"),
    ) else {
        return Ok(None);
    };
    let (from, to) = (node(x, y), node(to_x, to_y));
    let settings = |shape| ProbeSettings::new(shape, conditions, WRITE, to, SAMPLES, bytes);
    if conditions.says("issue to ack") {
        return Ok(median(
            Experiment::new(bench, vec![(from, settings(TrafficShape::RoundTrip))])?.samples(0),
        ));
    }
    ensure!(from != to, "the sender is its own receiver");
    let run = Experiment::new(
        bench,
        vec![
            (from, settings(TrafficShape::Announce)),
            (to, settings(TrafficShape::Listen)),
        ],
    )?;
    Ok(median(
        run.samples(1)
            .into_iter()
            .zip(run.samples(0))
            .map(|(seen, issued)| seen - issued)
            .collect(),
    ))
}

/// blackhole-py's multicasts from the first Tensix core of a row, in bytes a cycle.
fn multicast_rate(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let (Some([receivers @ (1..)]), Some(bytes)) = (
        conditions.whole("row multicast to #"),
        conditions.bytes("# B packets"),
    ) else {
        return Ok(None);
    };
    let [group] = conditions.whole("groups of #").unwrap_or([1]);
    ensure!(
        (1..=64).contains(&group),
        "a group of {group} packets is not between 1 and 64"
    );
    let sender = core_at(0, 2)?;
    let line = (1..=receivers)
        .map(|col| core_at(col, 2))
        .collect::<Result<Vec<_>>>()?;
    let settings = ProbeSettings::new(
        TrafficShape::Groups,
        conditions,
        MULTICAST,
        sender,
        SAMPLES * group,
        bytes,
    )
    .to_line(&line);
    let cycles =
        Experiment::new(bench, vec![(sender, ProbeSettings { group, ..settings })])?.cycles()[0];
    Ok(Some(f64::from(settings.count * bytes) / cycles))
}

/// tt-metal's `bh_dram_read`, in GB/s. Its readers are the first Tensix cores of the first row, unless they are placed.
fn readers_of_banks(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    /// A tile of bf16. The size of a block is not published: this takes the packet that replaced it.
    const TILE_BYTES: u32 = 2048;
    let (bytes, group, in_flight) = match conditions.bytes("# B reads") {
        _ if !conditions.says("one reader core per bank") => return Ok(None),
        None if conditions.says("tile-sized reads, barrier per block") => {
            (TILE_BYTES, MAX_BYTES / TILE_BYTES, 1)
        }
        None => return Ok(None),
        Some(bytes) => {
            let words = [
                "one", "two", "three", "four", "five", "six", "seven", "eight",
            ];
            let spelled = (1..)
                .zip(words)
                .find(|(_, word)| conditions.says(&format!("{word} in flight")));
            let Some([count @ (1..)]) = conditions
                .whole("# in flight")
                .or(spelled.map(|(count, _)| [count]))
            else {
                return Ok(None);
            };
            (bytes, 1, count)
        }
    };
    let ports = bench.dram_ports();
    let reader = |bank| {
        let port = ports.node(bank, noc(conditions));
        let (x, y) = port.router_on(0);
        let node = if conditions.says("beside") {
            NocNode { x: x + 1, y }
        } else {
            core_at(bank, 0)?
        };
        let settings = ProbeSettings::new(
            TrafficShape::Stream,
            conditions,
            READ,
            port,
            4 * STREAM_BYTES / bytes.max(64),
            bytes,
        );
        let node = NocNode {
            y: node.y.max(GRID.node(0).y),
            ..node
        };
        Ok((
            node,
            ProbeSettings {
                group,
                ahead: in_flight - 1,
                ..settings
            },
        ))
    };
    let rate = Experiment::new(
        bench,
        (0..MAX_DRAM_BANKS).map(reader).collect::<Result<_>>()?,
    )?
    .total_rate();
    Ok(Some(rate * CLOCK_HZ as f64 / 1e9))
}

/// blackhole-py's many cores on all banks: in bytes a cycle, or the cycles of one core.
fn pages_over_banks(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    /// The measured program's cores fill rows of this length.
    const COLS: u32 = 11;
    let (Some([cores]), Some(bytes)) = (
        conditions.whole("# cores"),
        conditions
            .bytes("# B pages")
            .filter(|_| conditions.says("over the banks")),
    ) else {
        return Ok(None);
    };
    let control = if conditions.says("writ") { WRITE } else { READ };
    let [interval] = conditions.whole("# cycles to issue").unwrap_or([0]);
    let job = |core: u32| {
        // Each core has its own order of a bank's ports.
        let port = |bank: u32| {
            if matches!(bank, 1..=3) {
                (core + bank) % 3
            } else {
                2 - (core + bank) % 3
            }
        };
        let nodes =
            std::array::from_fn(|bank| NocNode::dram(bank as u32, port(bank as u32)).bits());
        let settings = ProbeSettings::new(
            TrafficShape::Stream,
            conditions,
            control,
            NocNode::dram(0, 0),
            STREAM_BYTES / bytes.max(64),
            bytes,
        );
        let noc = if conditions.says("alternate NoCs") {
            core % 2
        } else {
            settings.noc
        };
        let node = core_at(core % COLS, core / COLS)?;
        Ok((
            node,
            ProbeSettings {
                nodes,
                noc,
                interval,
                remote: IN_DRAM + core * STREAM_BYTES,
                ..settings
            },
        ))
    };
    let run = Experiment::new(bench, (0..cores).map(job).collect::<Result<_>>()?)?;
    if conditions.says("fastest core") {
        Ok(run.cycles().into_iter().reduce(f64::min))
    } else {
        Ok(Some(run.total_rate()))
    }
}

/// blackhole-py's streams that meet on a link: the bytes a cycle of the first, while all are running.
fn flows(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    const DURATION: u32 = 1_000_000;
    let job = |[bytes, x, y, to_x, to_y]: [f64; 5]| {
        let settings = ProbeSettings::new(
            TrafficShape::Stream,
            conditions,
            WRITE,
            node(to_x, to_y),
            MAX_REQUESTS,
            bytes as u32,
        );
        (
            node(x, y),
            ProbeSettings {
                duration: DURATION,
                ..settings
            },
        )
    };
    let jobs: Vec<_> = conditions
        .all("# B packets from ( # , # ) to ( # , # )")
        .map(job)
        .collect();
    if jobs.is_empty() {
        return Ok(None);
    }
    let run = Experiment::new(bench, jobs)?;
    Ok(Some(run.streamed_bytes(0) / run.cycles()[0]))
}
