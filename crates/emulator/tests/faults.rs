//! How the runtime takes a host, a driver or a card that is not as it should be.

use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lensing_chip::abi::kernels::RelayArgs;
use lensing_chip::abi::l1::{ARENA_START, IDENTITY};
use lensing_chip::abi::mailbox::Identity;
use lensing_chip::arc;
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_chip::memory_map::{BLOCK_CLOCK_GATING, L1_BYTES, SOFT_RESET, T_RESET_PC};
use lensing_chip::pcie::WINDOW_BYTES;
use lensing_emulator::chip::Options;
use lensing_emulator::inject::{Event, Installed, tampered};
use lensing_emulator::pci::PciDevice;
use lensing_runtime::health::{Finding, Verdict, examine};
use lensing_runtime::ioctl::{
    AimWindow, AllocateHostBuffer, AllocateWindow, DeviceInfo, DriverInfo, Ioctl, Lock, SetPower,
};
use lensing_runtime::{CommandBuffer, Device, Driver, Error, LoadedCommands, probes};

const GRID: CoreGrid = CoreGrid { cols: 3, rows: 10 };

fn card() -> Installed {
    Installed::new(Options {
        grid: GRID,
        threads: 1,
        ..Options::default()
    })
}

fn call<I: Ioctl>(driver: &mut dyn Driver, mut argument: I) -> io::Result<I> {
    driver
        .ioctl(I::REQUEST, bytemuck::bytes_of_mut(&mut argument))
        .map(|()| argument)
}

fn with_reply<I: Ioctl>(alter: fn(I) -> io::Result<I>) -> Box<dyn Driver> {
    tampered(card().open(), move |event| event.on_reply(alter))
}

/// A card whose firmware publishes `instead` where a sound one has `value`.
fn with_telemetry(value: u32, instead: u32) -> Box<dyn Driver> {
    tampered(card().open(), move |event| {
        if let Event::Read(NocNode::ARC, _, bytes) = event
            && *bytes == value.to_le_bytes()
        {
            bytes.copy_from_slice(&instead.to_le_bytes());
        }
        Ok(())
    })
}

/// A device that is sound until the switch is set, and goes through `hook` from then on.
fn with_switch(card: &Installed, hook: fn(Event) -> io::Result<()>) -> (Device, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(false));
    let seen = switch.clone();
    let driver = tampered(card.open(), move |event| {
        if seen.load(Ordering::Relaxed) {
            hook(event)
        } else {
            Ok(())
        }
    });
    (Device::open(driver).unwrap(), switch)
}

/// Nothing that a killed process would have gone on to do happens, but for the closing of its file.
fn killed(_: Event) -> io::Result<()> {
    Err(io::Error::other("killed"))
}

/// Relays that take a few times the interval at which the host looks.
fn long_replay(device: &Device) -> LoadedCommands {
    let source = device.allocate(20 << 10, GRID.cols + GRID.rows).unwrap();
    let mut commands = CommandBuffer::new();
    for _ in 0..100 {
        probes::relay(device, &mut commands, "step", &source).unwrap();
    }
    device.load(commands).unwrap()
}

/// Sets the switch in the middle of a replay, and gives the error that this ends in.
fn interrupt(device: &Device, switch: &AtomicBool) -> Error {
    let loaded = long_replay(device);
    let mut on_progress = |done, total| {
        assert!(done < total);
        switch.store(true, Ordering::Relaxed);
    };
    device.replay(&loaded, &mut on_progress).unwrap_err()
}

#[track_caller]
fn assert_sound(driver: Box<dyn Driver>) {
    let findings = examine(driver);
    assert!(
        findings
            .iter()
            .all(|finding| finding.verdict == Verdict::Good),
        "{findings:#?}"
    );
    assert_eq!(findings.last().unwrap().subject, "NoC");
}

/// Asserts that the examination ends at `subject`, with each of `words`.
#[track_caller]
fn assert_fails(driver: Box<dyn Driver>, subject: &str, words: &[&str]) {
    let last = examine(driver).pop().unwrap();
    assert_eq!(
        (last.subject, last.verdict),
        (subject, Verdict::Bad),
        "{last:?}"
    );
    assert!(
        words.iter().all(|word| last.text.contains(word)),
        "{last:?}"
    );
}

#[test]
fn another_chip_an_old_driver_and_a_held_lock_are_refused() {
    assert_fails(
        with_reply(|it| {
            Ok(DeviceInfo {
                device_id: 0x401E,
                ..it
            })
        }),
        "driver",
        &["1e52:401e", "Blackhole"],
    );
    assert_fails(
        with_reply(|it| Ok(DriverInfo { minor: 1, ..it })),
        "driver",
        &["at 2.1; install 2.2"],
    );
    assert_fails(
        with_reply(|it| {
            Ok(DriverInfo {
                major: 0,
                minor: 0,
                ..it
            })
        }),
        "driver",
        &["older than 2.0"],
    );
    assert_fails(
        with_reply(|it| Ok(Lock { value: 0, ..it })),
        "driver",
        &["in use by another process"],
    );
}

#[test]
fn a_driver_without_power_requests_works_at_the_idle_clock_and_says_so() {
    let old = with_reply(|it| Ok(DriverInfo { minor: 2, ..it }));
    let findings = examine(tampered(old, |event| {
        event.on_reply(|_: SetPower| panic!("2.2 has no such call"))
    }));
    let doubts: Vec<&Finding> = findings
        .iter()
        .filter(|finding| finding.verdict != Verdict::Good)
        .collect();
    let [driver, clock] = doubts[..] else {
        panic!("{findings:#?}")
    };
    assert_eq!([driver.verdict, clock.verdict], [Verdict::Doubtful; 2]);
    assert!(
        clock
            .text
            .starts_with("800 MHz of 1350; install tt-kmd 2.6"),
        "{clock:?}"
    );
}

#[test]
fn a_static_channel_would_be_caught_and_is_never_asked_for() {
    let mut driver = card().open();
    let id = call(
        &mut *driver,
        AllocateWindow {
            bytes: WINDOW_BYTES,
            ..Default::default()
        },
    )
    .unwrap()
    .id;
    let error = call(
        &mut *driver,
        AimWindow {
            id,
            static_channel: 1,
            ..Default::default()
        },
    )
    .unwrap_err();
    assert!(error.to_string().contains("static channel"), "{error}");
    assert_sound(driver);
}

#[test]
fn writes_that_arrive_late_are_waited_for() {
    let mut driver = card().open();
    let NocNode { x, y } = GRID.node(0);
    let [first, second] = [(); 2].map(|()| {
        let window = call(
            &mut *driver,
            AllocateWindow {
                bytes: WINDOW_BYTES,
                ..Default::default()
            },
        )
        .unwrap();
        call(
            &mut *driver,
            AimWindow {
                id: window.id,
                x_end: x.into(),
                y_end: y.into(),
                ..Default::default()
            },
        )
        .unwrap();
        driver
            .map(window.uncached_offset, WINDOW_BYTES as usize)
            .unwrap()
    });
    driver.write(first, ARENA_START as usize, b"late").unwrap();
    let arrived = [second, first].map(|mapping| {
        let mut word = [0; 4];
        driver
            .read(mapping, ARENA_START as usize, &mut word)
            .unwrap();
        &word == b"late"
    });
    assert_eq!(arrived, [false, true]);
    assert_sound(driver);
}

fn all_ones(event: Event) -> io::Result<()> {
    match event {
        // The host buffer is the host's own memory, where a dead card's completion never comes.
        Event::Read(NocNode::PCIE, _, bytes) => bytes.fill(0),
        Event::Read(_, _, bytes) => bytes.fill(u8::MAX),
        Event::Write(_, _, bytes) => bytes.clear(),
        _ => {}
    }
    Ok(())
}

#[test]
fn a_card_that_reads_all_ones_gives_an_error_and_no_data() {
    assert_fails(
        tampered(card().open(), all_ones),
        "firmware",
        &["does not answer on the bus", "lensing reset"],
    );

    let (device, switch) = with_switch(&card(), all_ones);
    device.write_l1(1, ARENA_START, &[u8::MAX; 8]).unwrap();
    assert_eq!(device.read_l1(1, ARENA_START, 8).unwrap(), [u8::MAX; 8]);
    assert!(matches!(interrupt(&device, &switch), Error::Silent { .. }));
    assert!(matches!(
        device.read_l1(1, ARENA_START, 8),
        Err(Error::Silent { .. })
    ));
    assert!(device.read(&device.allocate(64, 1).unwrap()).is_err());
}

#[test]
fn not_even_the_report_of_a_hang_reads_a_riscs_private_memory() {
    let driver = tampered(card().open(), |event| {
        if let Event::Read(node, address, _) = event {
            assert!(
                GRID.index(node).is_none()
                    || address < L1_BYTES.into()
                    || [SOFT_RESET, BLOCK_CLOCK_GATING].contains(&(address as u32))
            );
        }
        Ok(())
    });
    hang(&Device::open(driver).unwrap());
}

fn hang(device: &Device) {
    device.set_timeout(Duration::from_millis(2));
    let pages = device.allocate(64, 2 * GRID.cores()).unwrap();
    let mut commands = CommandBuffer::new();
    let address = pages.address();
    commands.push(
        "starving",
        &RelayArgs {
            source: address,
            target: address,
            page_bytes: 64,
            starved_core: 4,
        },
    );
    assert!(matches!(
        device.replay(&device.load(commands).unwrap(), &mut |_, _| {}),
        Err(Error::Hang(_))
    ));
}

#[test]
fn a_refused_power_request_and_a_clock_that_stays_low_are_errors() {
    let refused = with_reply::<SetPower>(|_| Err(io::Error::from_raw_os_error(libc::EINVAL)));
    assert_fails(refused, "driver", &["request for power", "lensing reset"]);
    assert_fails(with_telemetry(1350, 800), "clock", &["stays at 800 MHz"]);
    assert!(Device::open(with_telemetry(1350, 800)).is_err());

    let hot = examine(with_telemetry(1350, 1100));
    assert!(
        hot.iter()
            .any(|it| it.verdict == Verdict::Doubtful && it.text.contains("cooling")),
        "{hot:#?}"
    );
    assert_eq!(hot.last().unwrap().verdict, Verdict::Good);
}

#[test]
fn the_host_buffer_is_where_the_driver_says_and_only_within_reach() {
    let mut driver = card().open();
    let flags = AllocateHostBuffer::ON_NOC;
    call(
        &mut *driver,
        AllocateHostBuffer {
            index: 9,
            requested_bytes: 12 << 10,
            flags,
            ..Default::default()
        },
    )
    .unwrap();
    assert_sound(driver);
    let raw = with_reply(|it| {
        Ok(AllocateHostBuffer {
            noc_address: 0xFFFF_FFFF_8000_0000,
            ..it
        })
    });
    assert_fails(raw, "driver", &["0xffffffff80000000, out of reach"]);
}

#[test]
fn a_loose_power_cable_is_suspected() {
    assert_fails(
        with_telemetry(0x5555, 0),
        "banks",
        &["bank 0 is not trained", "power cable"],
    );
    let never_started = tampered(card().open(), |event| {
        if let Event::Write(_, address, bytes) = event
            && address == SOFT_RESET.into()
        {
            bytes.clear();
        }
        Ok(())
    });
    assert_fails(
        never_started,
        "cores",
        &["150 of its RISC-V cores do not start", "power cable"],
    );
}

#[test]
fn a_start_up_that_failed_or_is_under_way_is_refused() {
    for (status, words) in [
        (7u32, "failed to start the chip"),
        (3, "has not started"),
        (4, "has not started"),
    ] {
        let driver = tampered(card().open(), move |event| {
            if let Event::Read(NocNode::ARC, arc::BOOT_STATUS, bytes) = event {
                bytes.copy_from_slice(&status.to_le_bytes());
            }
            Ok(())
        });
        assert_fails(driver, "firmware", &[words, "lensing reset"]);
    }
}

#[test]
fn a_bank_that_failed_its_self_test_is_refused() {
    assert_sound(with_telemetry(0x5555, 0x5555_5555));
    assert_fails(
        with_telemetry(0x5555, 0x55D5_5555),
        "banks",
        &["bank 3 has failed its self-test"],
    );
}

#[test]
fn a_change_of_the_throttle_between_load_and_start_does_no_harm() {
    let card = card();
    let firmware = card.clone();
    assert_sound(tampered(card.open(), move |event| {
        if let Event::Write(_, address, _) = event
            && address == T_RESET_PC.into()
        {
            firmware.set_throttle(true);
        }
        Ok(())
    }));
}

#[test]
fn noc_1_keeps_off_the_management_firmwares_ports_wherever_they_are() {
    let with_ports = |banks, ports| {
        Installed::new(Options {
            grid: GRID,
            banks,
            management_ports: Some(ports),
            threads: 1,
            ..Options::default()
        })
        .open()
    };
    for (banks, ports) in [(8, 0x2), (8, 0x1110), (7, 0x111F), (8, 0x1111_1111)] {
        assert_sound(with_ports(banks, ports));
    }
    assert_fails(
        with_ports(8, 0x3),
        "banks",
        &["ports that lensing does not know"],
    );
}

#[test]
fn cores_that_hang_while_they_clear_are_started_without_that() {
    let mut clears = false;
    let findings = examine(tampered(card().open(), move |event| {
        match event {
            Event::Write(_, address, bytes) if address == IDENTITY.into() => {
                clears = bytes[offset_of!(Identity, may_be_used)] != 0;
            }
            Event::Write(_, address, bytes) if clears && address == SOFT_RESET.into() => {
                bytes.clear()
            }
            _ => {}
        }
        Ok(())
    }));
    let doubts = findings
        .iter()
        .filter(|finding| finding.verdict != Verdict::Good);
    let doubts: Vec<_> = doubts.map(|it| (it.subject, it.verdict)).collect();
    assert_eq!(doubts, [("cores", Verdict::Doubtful)], "{findings:#?}");
}

#[test]
fn a_bank_that_changes_a_bit_is_named() {
    let driver = tampered(card().open(), |event| {
        if let Event::Write(node, _, bytes) = event
            && node.dram_bank() == Some(5)
        {
            bytes[100] ^= 1;
        }
        Ok(())
    });
    assert_fails(driver, "DRAM", &["DRAM bank 5 gave"]);
}

#[test]
fn a_reset_under_a_replay_is_an_error_from_then_on() {
    let (device, switch) =
        with_switch(&card(), |_| Err(io::Error::from_raw_os_error(libc::ENODEV)));
    assert!(matches!(
        interrupt(&device, &switch),
        Error::WasReset { .. }
    ));
    assert!(matches!(
        device.read(&device.allocate(64, 1).unwrap()),
        Err(Error::WasReset { .. })
    ));
}

/// The replay goes on. The host buffer is gone, so a write to it is a fault.
#[test]
fn a_killed_process_whose_card_keeps_its_power_sends_the_host_nothing_more() {
    for lingering in [0, 50_000_000] {
        let card = card().with_power_kept();
        let (device, switch) = with_switch(&card, killed);
        interrupt(&device, &switch);
        drop(device);
        card.clone().advance(lingering).unwrap();
        assert_sound(card.open());
    }
}

#[test]
fn a_card_whose_cores_hang_recovers_whether_or_not_its_process_is_killed() {
    for kill in [false, true] {
        let card = card();
        let (device, switch) = with_switch(&card, killed);
        hang(&device);
        switch.store(kill, Ordering::Relaxed);
        drop(device);
        assert_sound(card.open());
    }
}
