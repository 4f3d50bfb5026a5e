//! The stand-in for tt-kmd, and how the runtime takes a driver or a card that is not as it should be.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io};

use lensing_blackhole::grid::{CLOCK_HZ, Node};
use lensing_blackhole::pcie::{self, WINDOW_BYTES, WindowTarget};
use lensing_emulator::kmd::StandIn;
use lensing_emulator::pci::{Bar, Fault, HostMemory, PciDevice};
use lensing_emulator::ttsim::Ttsim;
use lensing_runtime::ioctl::{
    AimWindow, AllocateHostBuffer, AllocateWindow, DeviceInfo, DriverInfo, Ioctl, Lock, SetCleanup, SetPower,
};
use lensing_runtime::{Device, Driver, Mapping};
use libc::{EFAULT, EINVAL, ENOMEM, ENOSPC, EPERM};

/// A card that has fallen off the bus: it reads as all ones. It keeps the words written to BAR0.
#[derive(Clone, Default)]
struct DeadCard {
    words: Arc<Mutex<Vec<(u64, u32)>>>,
    memory: Arc<Mutex<Option<Arc<dyn HostMemory>>>>,
}

impl PciDevice for DeadCard {
    fn attach(&mut self, memory: Arc<dyn HostMemory>) {
        *self.memory.lock().unwrap() = Some(memory);
    }

    fn read(&mut self, _: Bar, _: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        bytes.fill(0xFF);
        Ok(())
    }

    fn write(&mut self, bar: Bar, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        if bar == Bar::SmallWindows {
            self.words.lock().unwrap().push((offset, bytemuck::pod_read_unaligned(bytes)));
        }
        Ok(())
    }

    fn advance(&mut self, cycles: u64) -> Result<u64, Fault> {
        Ok(cycles)
    }
}

fn stand_in(card: &DeadCard) -> StandIn<DeadCard> {
    StandIn::new("test", card.clone(), CLOCK_HZ)
}

fn errno<T>(result: io::Result<T>) -> Option<i32> {
    result.err()?.raw_os_error()
}

fn call<I: Ioctl>(driver: &mut dyn Driver, mut argument: I) -> io::Result<I> {
    driver.ioctl(I::REQUEST, bytemuck::bytes_of_mut(&mut argument)).map(|()| argument)
}

fn window(bytes: u64) -> AllocateWindow {
    AllocateWindow { bytes, ..Default::default() }
}

fn host_buffer(index: u8, requested_bytes: u32) -> AllocateHostBuffer {
    AllocateHostBuffer { index, requested_bytes, flags: AllocateHostBuffer::ON_NOC, ..Default::default() }
}

#[test]
fn windows_are_refused_as_the_real_driver_refuses_them() {
    let driver = &mut stand_in(&DeadCard::default());
    assert_eq!(errno(call(driver, window(1 << 20))), Some(EINVAL));
    assert_eq!(errno(call(driver, window(4 << 30))), Some(EINVAL));

    let first = call(driver, window(WINDOW_BYTES)).unwrap();
    assert_eq!(errno(call(driver, AimWindow { id: first.id, address: 4096, ..Default::default() })), Some(EINVAL));
    assert_eq!(errno(call(driver, AimWindow { id: first.id + 1, ..Default::default() })), Some(EPERM));
    assert_eq!(errno(driver.map(first.uncached_offset + 4096, 4096)), Some(EINVAL));
    assert_eq!(errno(driver.map(first.uncached_offset + WINDOW_BYTES, 4096)), Some(EPERM));

    let mapping = driver.map(first.write_combining_offset, 4096).unwrap();
    assert_eq!(errno(driver.read(mapping, 4092, &mut [0; 8])), Some(EFAULT));
    assert_eq!(errno(driver.write(mapping, 2, &[0; 4])), Some(EFAULT));

    assert!((1..201).all(|_| call(driver, window(WINDOW_BYTES)).is_ok()));
    assert_eq!(errno(call(driver, window(WINDOW_BYTES))), Some(ENOMEM));
}

#[test]
fn host_buffers_are_refused_as_the_real_driver_refuses_them() {
    let driver = &mut stand_in(&DeadCard::default());
    assert_eq!(errno(call(driver, host_buffer(0, 100))), Some(EINVAL));
    assert_eq!(errno(call(driver, host_buffer(0, 8 << 20))), Some(ENOMEM));
    assert_eq!(call(driver, host_buffer(0, 4096)).unwrap().noc_address, 0x13FF_FFFF_FFFF_F000);
    assert_eq!(errno(call(driver, host_buffer(0, 4096))), Some(EINVAL));
    assert!((1..16).all(|index| call(driver, host_buffer(index, 4096)).is_ok()));
    assert_eq!(errno(call(driver, host_buffer(16, 4096))), Some(ENOSPC));
}

#[test]
fn unknown_calls_and_wrong_sizes_are_invalid() {
    let driver = &mut stand_in(&DeadCard::default());
    assert_eq!(errno(driver.ioctl(0xFA01, &mut [0; 8])), Some(EINVAL));
    assert_eq!(errno(call(driver, SetPower { argument_bytes: 36, ..Default::default() })), Some(EINVAL));
    let misaligned = SetCleanup { argument_bytes: 32, address: 2, ..Default::default() };
    assert_eq!(errno(call(driver, misaligned)), Some(EINVAL));
}

#[test]
fn the_card_reaches_its_host_buffer_and_nothing_else() {
    let card = DeadCard::default();
    let driver = &mut stand_in(&card);
    let buffer = call(driver, host_buffer(3, 4096)).unwrap();
    let mapping = driver.map(buffer.map_offset, 4096).unwrap();
    let memory = card.memory.lock().unwrap().clone().unwrap();

    memory.write(buffer.bus_address + 4092, &[1, 2, 3, 4]).unwrap();
    let mut word = [0; 4];
    driver.read(mapping, 4092, &mut word).unwrap();
    assert_eq!(word, [1, 2, 3, 4]);
    assert!(memory.write(buffer.bus_address + 4093, &word).is_err());
    assert!(memory.write(buffer.bus_address - 4, &word).is_err());
}

#[test]
fn closing_the_file_makes_the_clean_up_write() {
    let card = DeadCard::default();
    let mut driver = stand_in(&card);
    let (address, data) = (0xFFB1_21B0, 0x4_7800);
    call(&mut driver, SetCleanup { argument_bytes: 32, enabled: 1, x: 1, y: 2, address, data, ..Default::default() })
        .unwrap();
    assert!(card.words.lock().unwrap().is_empty());

    drop(driver);
    let [(_, low), (_, middle), (_, high), (offset, value)] = card.words.lock().unwrap()[..] else { panic!() };
    let target = WindowTarget::from_words([low, middle, high]);
    assert_eq!((target.node, target.address + offset % WINDOW_BYTES), (Node { x: 1, y: 2 }, address));
    assert_eq!(u64::from(value), data);
}

/// A driver whose replies to one call are changed.
struct Altered<I>(StandIn<DeadCard>, fn(I) -> io::Result<I>);

impl<I: Ioctl> Driver for Altered<I> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()> {
        self.0.ioctl(request, argument)?;
        if request == I::REQUEST {
            let reply = self.1(bytemuck::pod_read_unaligned(argument))?;
            argument.copy_from_slice(bytemuck::bytes_of(&reply));
        }
        Ok(())
    }

    fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        self.0.map(offset, bytes)
    }

    fn read(&mut self, mapping: Mapping, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read(mapping, offset, bytes)
    }

    fn write(&mut self, mapping: Mapping, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.0.write(mapping, offset, bytes)
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn wait(&mut self, limit: Duration) -> io::Result<()> {
        self.0.wait(limit)
    }
}

#[test]
fn a_card_that_cannot_be_used_says_why() {
    fn check<I: Ioctl>(alter: fn(I) -> io::Result<I>, expected: &str) {
        let error = Device::open(Box::new(Altered(stand_in(&DeadCard::default()), alter))).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
    check(|info| Ok(DeviceInfo { device_id: 0x401E, ..info }), "1e52:401e, and lensing runs only on Blackhole");
    check(|info| Ok(DriverInfo { minor: 5, ..info }), "tt-kmd is at 2.5; install 2.6 or later");
    check(|lock| Ok(Lock { value: 0, ..lock }), "in use by another process");
    check::<SetPower>(|_| Err(io::Error::from_raw_os_error(EINVAL)), "refused SET_POWER_STATE");
    check::<SetPower>(Ok, "does not answer on the bus");
}

#[test]
fn a_file_that_is_not_ttsim_is_named() {
    for path in ["no-such-library.so", "Cargo.toml"] {
        let fault = lensing_emulator::open_ttsim(path).err().unwrap();
        assert!(fault.0.contains(path) && fault.0.contains("github.com/tenstorrent/ttsim"), "{fault}");
    }
}

#[test]
#[ignore = "needs the library that LENSING_TTSIM names"]
fn a_fatal_error_of_ttsim_comes_back_with_its_message() {
    let mut ttsim = Ttsim::start(env::var("LENSING_TTSIM").unwrap().as_ref()).unwrap();
    let fault = ttsim.read(Bar::SmallWindows, pcie::WINDOW_REGISTERS, &mut [0; 4]).unwrap_err();
    assert!(fault.0.contains("UnimplementedFunctionality") && fault.0.contains("0x1fc00000"), "{fault}");
    assert_eq!(ttsim.advance(1), Err(fault));
}
