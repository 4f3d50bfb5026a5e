//! One set of expectations for tt-kmd and for its stand-in, errors included.
//!
//! With `LENSING_DEVICE=card`, as under `make test-driver`, it is the real driver that answers.

use std::io;
use std::time::Duration;

use lensing_chip::abi::l1::ARENA_START;
use lensing_chip::arc;
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_chip::pcie::{self, WINDOW_BYTES};
use lensing_emulator::chip::Options;
use lensing_emulator::inject::Installed;
use lensing_emulator::open_for_test;
use lensing_runtime::ioctl::{
    AimWindow, AllocateHostBuffer, AllocateWindow, DeviceInfo, DriverInfo, Ioctl, Lock, SetCleanup,
    SetPower,
};
use lensing_runtime::{Driver, Mapping, Telemetry};
use libc::{EFAULT, EINVAL, ENOMEM, ENOSPC, EPERM};

const CORE: NocNode = CoreGrid::P150.node(0);

fn errno<T>(result: io::Result<T>) -> Option<i32> {
    result.err()?.raw_os_error()
}

fn call<I: Ioctl>(driver: &mut dyn Driver, mut argument: I) -> io::Result<I> {
    driver
        .ioctl(I::REQUEST, bytemuck::bytes_of_mut(&mut argument))
        .map(|()| argument)
}

fn window(bytes: u64) -> AllocateWindow {
    AllocateWindow {
        bytes,
        ..Default::default()
    }
}

fn host_buffer(index: u8, requested_bytes: u32) -> AllocateHostBuffer {
    AllocateHostBuffer {
        index,
        requested_bytes,
        flags: AllocateHostBuffer::ON_NOC,
        ..Default::default()
    }
}

fn power(power_flags: u16) -> SetPower {
    SetPower {
        argument_bytes: 40,
        validity: SetPower::FLAGS,
        power_flags,
        ..Default::default()
    }
}

/// A mapped window.
struct WindowView(u32, Mapping);

impl WindowView {
    fn new(driver: &mut dyn Driver) -> WindowView {
        let window = call(driver, window(WINDOW_BYTES)).unwrap();
        WindowView(
            window.id,
            driver
                .map(window.uncached_offset, WINDOW_BYTES as usize)
                .unwrap(),
        )
    }

    /// Stores `value` if there is one, and loads the word.
    fn access(
        &self,
        driver: &mut dyn Driver,
        NocNode { x, y }: NocNode,
        address: u64,
        value: Option<u32>,
    ) -> u32 {
        let offset = address % WINDOW_BYTES;
        let mut word = [0; 4];
        let aim = AimWindow {
            id: self.0,
            address: address - offset,
            x_end: x.into(),
            y_end: y.into(),
            ..Default::default()
        };
        call(driver, aim).unwrap();
        value.inspect(|value| {
            driver
                .write(self.1, offset as usize, &value.to_le_bytes())
                .unwrap()
        });
        driver.read(self.1, offset as usize, &mut word).unwrap();
        u32::from_le_bytes(word)
    }
}

#[test]
fn the_chip_and_the_driver_name_themselves() {
    let driver = &mut *open_for_test();
    let chip = call(
        driver,
        DeviceInfo {
            output_room: DeviceInfo::OUTPUT_BYTES,
            ..Default::default()
        },
    )
    .unwrap();
    assert_eq!(
        (chip.output_bytes, chip.vendor_id, chip.device_id),
        (20, pcie::VENDOR_ID, pcie::DEVICE_ID)
    );
    let info = call(
        driver,
        DriverInfo {
            output_room: DriverInfo::OUTPUT_BYTES,
            ..Default::default()
        },
    )
    .unwrap();
    assert_eq!((info.output_bytes, info.api, info.major), (12, 2, 2));
    assert_eq!(driver.other_users(), []);
}

#[test]
fn windows_are_checked_and_run_out() {
    let driver = &mut *open_for_test();
    assert_eq!(errno(call(driver, window(1 << 20))), Some(EINVAL));

    let first = call(driver, window(WINDOW_BYTES)).unwrap();
    assert_eq!(
        errno(call(
            driver,
            AimWindow {
                id: first.id,
                address: 4096,
                ..Default::default()
            }
        )),
        Some(EINVAL)
    );
    assert_eq!(
        errno(call(
            driver,
            AimWindow {
                id: first.id + 1,
                ..Default::default()
            }
        )),
        Some(EPERM)
    );
    assert_eq!(
        errno(call(
            driver,
            AimWindow {
                id: 256,
                ..Default::default()
            }
        )),
        Some(EINVAL)
    );
    assert_eq!(
        errno(driver.map(first.uncached_offset + 4096, 4096)),
        Some(EINVAL)
    );
    assert_eq!(
        errno(driver.map(first.uncached_offset, 2 * WINDOW_BYTES as usize)),
        Some(EINVAL)
    );
    assert_eq!(
        errno(driver.map(first.uncached_offset + WINDOW_BYTES, 4096)),
        Some(EPERM)
    );

    let mapping = driver.map(first.write_combining_offset, 4096).unwrap();
    assert_eq!(errno(driver.read(mapping, 4092, &mut [0; 8])), Some(EFAULT));
    assert_eq!(errno(driver.write(mapping, 2, &[0; 4])), Some(EFAULT));

    assert!((1..201).all(|_| call(driver, window(WINDOW_BYTES)).is_ok()));
    assert_eq!(errno(call(driver, window(WINDOW_BYTES))), Some(ENOMEM));
}

#[test]
fn a_mapping_follows_its_windows_aim() {
    let driver = &mut *open_for_test();
    let view = WindowView::new(driver);
    let places = [CORE, CoreGrid::P150.node(1), NocNode::dram(0, 2)];
    for (value, node) in (1..).zip(places) {
        view.access(driver, node, ARENA_START.into(), Some(value));
    }
    assert_eq!(
        places.map(|node| view.access(driver, node, ARENA_START.into(), None)),
        [1, 2, 3]
    );
}

#[test]
fn host_buffers_are_checked_and_run_out() {
    let driver = &mut *open_for_test();
    for bytes in [0, 100, 512 << 20] {
        assert_eq!(
            errno(call(driver, host_buffer(0, bytes))),
            Some(EINVAL),
            "{bytes} bytes"
        );
    }
    let first = call(driver, host_buffer(0, 1 << 16)).unwrap();
    assert_eq!(
        (first.bytes, first.noc_address),
        (1 << 16, 0x13FF_FFFF_FFFF_0000)
    );
    assert_eq!(errno(call(driver, host_buffer(0, 1 << 16))), Some(EINVAL));
    assert_eq!(errno(driver.map(first.map_offset, 2 << 16)), Some(EINVAL));

    let mapping = driver.map(first.map_offset, 1 << 16).unwrap();
    let mut bytes = [1; 8];
    driver.write(mapping, 4, &[2; 4]).unwrap();
    driver.read(mapping, 0, &mut bytes).unwrap();
    assert_eq!(bytes, [0, 0, 0, 0, 2, 2, 2, 2]);

    assert!((1..16).all(|index| call(driver, host_buffer(index, 1 << 16)).is_ok()));
    assert_eq!(errno(call(driver, host_buffer(16, 1 << 16))), Some(ENOSPC));
}

#[test]
fn a_lock_is_taken_once() {
    let driver = &mut *open_for_test();
    let lock = |index| Lock {
        output_room: Lock::OUTPUT_BYTES,
        operation: Lock::TRY,
        index,
        ..Default::default()
    };
    assert_eq!(
        [63, 63, 62].map(|index| call(driver, lock(index)).unwrap().value),
        [1, 0, 1]
    );
    assert_eq!(errno(call(driver, lock(64))), Some(EINVAL));
}

#[test]
fn malformed_calls_are_refused() {
    let driver = &mut *open_for_test();
    assert_eq!(errno(driver.ioctl(0xFA01, &mut [0; 8])), Some(EFAULT));
    let sound = power(0xF);
    for request in [
        SetPower {
            argument_bytes: 36,
            ..sound
        },
        SetPower { flags: 1, ..sound },
        SetPower {
            reserved: 1,
            ..sound
        },
        SetPower {
            validity: 0xF0,
            ..sound
        },
    ] {
        assert_eq!(errno(call(driver, request)), Some(EINVAL), "{request:?}");
    }
    let sound = SetCleanup {
        argument_bytes: 32,
        ..Default::default()
    };
    call(driver, sound).unwrap();
    for request in [
        SetCleanup {
            argument_bytes: 24,
            ..sound
        },
        SetCleanup {
            address: 2,
            ..sound
        },
        SetCleanup {
            enabled: 2,
            ..sound
        },
        SetCleanup { noc: 2, ..sound },
        SetCleanup { x: 65, ..sound },
    ] {
        assert_eq!(errno(call(driver, request)), Some(EINVAL), "{request:?}");
    }
}

/// Gives a way to open one and the same device again and again.
fn same_device() -> impl Fn() -> Box<dyn Driver> {
    let is_card = open_for_test().name().starts_with("card");
    let chip = Installed::new(Options::default());
    move || {
        if is_card {
            open_for_test()
        } else {
            chip.open()
        }
    }
}

#[test]
fn the_fast_clock_comes_when_asked_for_and_goes_with_the_file() {
    let is_fast = |driver: &mut dyn Driver| {
        // A card's telemetry lags.
        driver.wait(Duration::from_millis(500)).unwrap();
        let view = WindowView::new(driver);
        let telemetry = Telemetry::parse("", |address| {
            Ok(view.access(driver, NocNode::ARC, address, None))
        })
        .unwrap();
        telemetry.clock_mhz().unwrap() > arc::IDLE_CLOCK_MHZ
    };
    let open = same_device();
    for _ in 0..2 {
        let driver = &mut *open();
        assert!(!is_fast(driver));
        call(driver, power(0xF)).unwrap();
        assert!(is_fast(driver));
    }
}

#[test]
fn closing_the_file_makes_the_clean_up_write() {
    let open = same_device();
    let address = 1 << 20;
    let NocNode { x, y } = CORE;
    let mut driver = open();
    let view = WindowView::new(&mut *driver);
    view.access(&mut *driver, CORE, address, Some(1));
    let cleanup = SetCleanup {
        argument_bytes: 32,
        enabled: 1,
        x,
        y,
        address,
        data: 2,
        ..Default::default()
    };
    call(&mut *driver, cleanup).unwrap();
    assert_eq!(view.access(&mut *driver, CORE, address, None), 1);

    drop(driver);
    let driver = &mut *open();
    assert_eq!(
        WindowView::new(driver).access(driver, CORE, address, None),
        2
    );
}
