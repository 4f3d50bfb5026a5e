//! A stand-in for tt-kmd: it answers the real ioctl numbers and structs on behalf of a simulated card.
//!
//! It plays one open file on a host with no IOMMU and no BAR4. What the real driver refuses gets the same errno, and
//! what the runtime never asks for gets `EINVAL`.

pub(crate) mod management;
mod memory;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lensing_chip::arc::power;
use lensing_chip::grid::NocNode;
use lensing_chip::pcie::{self, WINDOW_BYTES, WindowTarget, outbound};
use lensing_runtime::ioctl::{
    self, AimWindow, AllocateHostBuffer, AllocateWindow, DeviceInfo, DriverInfo, Ioctl, Lock,
    SetCleanup, SetPower,
};
use lensing_runtime::{Capabilities, Driver, Mapping};
use libc::{EFAULT, EINVAL, ENOMEM, ENOSPC, EPERM};

use crate::pci::{Bar, Fault, HostMemory, PciDevice};
use memory::{HostBuffer, HostBuffers};

/// The last window is the driver's own.
const DRIVER_WINDOW: u32 = pcie::WINDOWS - 1;
const PAGE_BYTES: u32 = 4096;
const ADVERTISED_HOST_BUFFER_BYTES: u32 = 256 << 20;
/// The most that a host without an IOMMU finds in one piece.
const MAX_HOST_BUFFER_BYTES: u32 = 4 << 20;
const LOCKS: u8 = 64;

/// File offsets for `mmap`.
const UNCACHED_WINDOWS: u64 = 6 << 36;
const WRITE_COMBINING_WINDOWS: u64 = 7 << 36;
const HOST_BUFFERS: u64 = 0xF00 << 32;

/// Makes a [`Driver`] of a simulated card.
pub struct StandIn<D: PciDevice> {
    name: String,
    device: D,
    cycles_per_second: u64,
    cycles: u64,
    memory: Arc<HostBuffers>,
    /// Windows below this are allocated.
    windows: u32,
    locks: u64,
    cleanup: SetCleanup,
    mappings: Vec<(Mapped, usize)>,
    /// Whether closing the file leaves the card powered.
    pub(crate) keeps_power: bool,
}

#[derive(Clone, Copy)]
enum Mapped {
    Window { bar_offset: u64 },
    HostBuffer { bus_address: u64 },
}

fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

fn require(condition: bool, code: i32) -> io::Result<()> {
    if condition { Ok(()) } else { Err(errno(code)) }
}

/// Aims a window, and gives its offset in BAR0.
fn aim(device: &mut impl PciDevice, window: u32, target: WindowTarget) -> Result<u64, Fault> {
    let registers = pcie::WINDOW_REGISTERS + u64::from(window) * pcie::WINDOW_REGISTER_BYTES;
    for (index, word) in (0..).zip(target.to_words()) {
        device.write(
            Bar::SmallWindows,
            registers + 4 * index,
            &word.to_le_bytes(),
        )?;
    }
    Ok(u64::from(window) * WINDOW_BYTES)
}

/// Brings an address into view through the driver's own window, and gives its offset in BAR0.
pub fn reach(device: &mut impl PciDevice, node: NocNode, address: u64) -> Result<u64, Fault> {
    let offset = address % WINDOW_BYTES;
    let ordering = WindowTarget::STRICT;
    let target = WindowTarget {
        address: address - offset,
        node,
        multicast_start: None,
        noc: 0,
        ordering,
    };
    Ok(aim(device, DRIVER_WINDOW, target)? + offset)
}

impl<D: PciDevice> StandIn<D> {
    /// Opens `device`, of whose cycles `cycles_per_second` count as a second.
    pub fn new(name: &str, mut device: D, cycles_per_second: u64) -> Self {
        let memory = Arc::<HostBuffers>::default();
        device.attach(memory.clone());
        // The driver only logs a failure here.
        let _ = management::set_power(&mut device, power::ALL & !power::FAST_CLOCK);
        StandIn {
            name: name.to_owned(),
            device,
            cycles_per_second,
            cycles: 0,
            memory,
            windows: 0,
            locks: 0,
            cleanup: SetCleanup::default(),
            mappings: Vec::new(),
            keeps_power: false,
        }
    }

    fn answer<I: Ioctl>(
        &mut self,
        bytes: &mut [u8],
        call: fn(&mut Self, I) -> io::Result<I>,
    ) -> io::Result<()> {
        let reply = call(self, bytemuck::pod_read_unaligned(bytes))?;
        bytes.copy_from_slice(bytemuck::bytes_of(&reply));
        Ok(())
    }

    fn device_info(&mut self, call: DeviceInfo) -> io::Result<DeviceInfo> {
        require(call.output_room == DeviceInfo::OUTPUT_BYTES, EINVAL)?;
        Ok(DeviceInfo {
            output_bytes: call.output_room,
            vendor_id: pcie::VENDOR_ID,
            device_id: pcie::DEVICE_ID,
            ..call
        })
    }

    fn driver_info(&mut self, call: DriverInfo) -> io::Result<DriverInfo> {
        require(call.output_room == DriverInfo::OUTPUT_BYTES, EINVAL)?;
        Ok(DriverInfo {
            output_bytes: call.output_room,
            api: 2,
            major: 2,
            minor: 10,
            patch: 0,
            ..call
        })
    }

    fn lock(&mut self, call: Lock) -> io::Result<Lock> {
        require(call.index < LOCKS && call.operation == Lock::TRY, EINVAL)?;
        let was_free = self.locks >> call.index & 1 == 0;
        self.locks |= 1 << call.index;
        Ok(Lock {
            value: was_free.into(),
            ..call
        })
    }

    fn allocate_window(&mut self, call: AllocateWindow) -> io::Result<AllocateWindow> {
        require(call.bytes == WINDOW_BYTES, EINVAL)?;
        require(self.windows < DRIVER_WINDOW, ENOMEM)?;
        let id = self.windows;
        let offset = u64::from(self.windows) * WINDOW_BYTES;
        self.windows += 1;
        let uncached_offset = UNCACHED_WINDOWS + offset;
        let write_combining_offset = WRITE_COMBINING_WINDOWS + offset;
        Ok(AllocateWindow {
            id,
            uncached_offset,
            write_combining_offset,
            ..call
        })
    }

    fn aim_window(&mut self, call: AimWindow) -> io::Result<AimWindow> {
        require(call.id <= u8::MAX.into(), EINVAL)?;
        require(call.id < self.windows, EPERM)?;
        require(call.address.is_multiple_of(WINDOW_BYTES), EINVAL)?;
        if call.linked != 0 || call.static_channel != 0 {
            return Err(Fault(
                "a window that is linked or has a static channel can hang the host".to_owned(),
            )
            .into());
        }
        let node = |x: u16, y: u16| NocNode {
            x: x as u8,
            y: y as u8,
        };
        let target = WindowTarget {
            address: call.address,
            node: node(call.x_end, call.y_end),
            multicast_start: (call.multicast != 0).then(|| node(call.x_start, call.y_start)),
            noc: call.noc,
            ordering: call.ordering,
        };
        aim(&mut self.device, call.id, target)?;
        Ok(call)
    }

    fn allocate_host_buffer(&mut self, call: AllocateHostBuffer) -> io::Result<AllocateHostBuffer> {
        let bytes = call.requested_bytes;
        require(
            (1..=ADVERTISED_HOST_BUFFER_BYTES).contains(&bytes) && bytes.is_multiple_of(PAGE_BYTES),
            EINVAL,
        )?;
        require(bytes <= MAX_HOST_BUFFER_BYTES, ENOMEM)?;
        let mut buffers = self.memory.lock();
        require(
            buffers.iter().all(|buffer| buffer.index != call.index),
            EINVAL,
        )?;

        let on_noc = call.flags & AllocateHostBuffer::ON_NOC != 0;
        let bus_address = HostBuffer::bus_address(call.index);
        let mut noc_address = 0;
        if on_noc {
            let earlier = buffers
                .iter()
                .filter(|buffer| buffer.on_noc)
                .map(|buffer| buffer.bytes.len() as u64);
            let region = earlier.clone().count() as u64;
            require(region < outbound::REGIONS, ENOSPC)?;
            // The driver gives its buffers out from the top down.
            let end = pcie::HOST_BYTES - earlier.sum::<u64>();
            let range = end - u64::from(bytes)..end;
            noc_address = pcie::HOST_BASE + range.start;
            translate(&mut self.device, region, range, bus_address)?;
        }
        buffers.push(HostBuffer {
            index: call.index,
            on_noc,
            bytes: vec![0; bytes as usize],
        });
        let map_offset = HOST_BUFFERS + (u64::from(call.index) << 32);
        Ok(AllocateHostBuffer {
            bus_address,
            map_offset,
            bytes,
            noc_address,
            ..call
        })
    }

    fn set_cleanup(&mut self, call: SetCleanup) -> io::Result<SetCleanup> {
        require(
            call.argument_bytes as usize == size_of::<SetCleanup>() && call.flags == 0,
            EINVAL,
        )?;
        require(
            call.enabled <= 1 && call.noc <= 1 && call.x <= 64 && call.y <= 64,
            EINVAL,
        )?;
        require(call.address.is_multiple_of(4), EINVAL)?;
        self.cleanup = call;
        Ok(call)
    }

    fn set_power(&mut self, call: SetPower) -> io::Result<SetPower> {
        require(
            call.argument_bytes as usize == size_of::<SetPower>() && call.flags == 0,
            EINVAL,
        )?;
        require(
            call.reserved == 0 && usize::from(call.validity >> 4) <= call.settings.len(),
            EINVAL,
        )?;
        // Flags that the caller does not know of are on.
        let unknown = power::ALL << (call.validity & 0xF);
        require(
            management::set_power(&mut self.device, (call.power_flags | unknown) & power::ALL)?,
            EINVAL,
        )?;
        Ok(call)
    }

    /// Lets all of `cycles` pass. A fault lasts, so the next wait reports it.
    fn spend(&mut self, cycles: u64) {
        let end = self.cycles + cycles;
        while self.cycles < end
            && let Ok(passed) = self.device.advance(end - self.cycles)
        {
            self.cycles += passed;
        }
    }

    /// What an access reaches, if it is aligned and within its mapping.
    fn locate(&self, mapping: Mapping, offset: usize, bytes: usize) -> io::Result<Mapped> {
        let &(mapped, length) = self.mappings.get(mapping.0).ok_or(errno(EFAULT))?;
        require(offset.is_multiple_of(4) && bytes.is_multiple_of(4), EFAULT)?;
        require(offset <= length && bytes <= length - offset, EFAULT)?;
        Ok(match mapped {
            Mapped::Window { bar_offset } => Mapped::Window {
                bar_offset: bar_offset + offset as u64,
            },
            Mapped::HostBuffer { bus_address } => Mapped::HostBuffer {
                bus_address: bus_address + offset as u64,
            },
        })
    }
}

/// Points an outbound region at host memory.
fn translate(
    device: &mut impl PciDevice,
    region: u64,
    range: Range<u64>,
    bus_address: u64,
) -> Result<(), Fault> {
    let last = range.end - 1;
    let registers = [
        (outbound::BASE_LOW, range.start as u32),
        (outbound::BASE_HIGH, (range.start >> 32) as u32),
        (outbound::TARGET_LOW, bus_address as u32),
        (outbound::TARGET_HIGH, (bus_address >> 32) as u32),
        (outbound::LIMIT_LOW, last as u32),
        (outbound::LIMIT_HIGH, (last >> 32) as u32),
        (outbound::CONTROL_1, outbound::WIDE_LIMIT),
        (outbound::CONTROL_2, outbound::ENABLE),
    ];
    for (register, value) in registers {
        device.write(
            Bar::Controller,
            outbound::BASE + region * outbound::STRIDE + register,
            &value.to_le_bytes(),
        )?;
    }
    Ok(())
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> io::Error {
        io::Error::other(fault)
    }
}

impl<D: PciDevice> Driver for StandIn<D> {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        self.device.capabilities()
    }

    fn other_users(&self) -> Vec<u32> {
        Vec::new()
    }

    fn deadlock(&mut self) -> Vec<String> {
        self.device.deadlock()
    }

    fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()> {
        require(ioctl::is_in_bounds(request, argument), EFAULT)?;
        match request {
            DeviceInfo::REQUEST => self.answer(argument, Self::device_info),
            DriverInfo::REQUEST => self.answer(argument, Self::driver_info),
            Lock::REQUEST => self.answer(argument, Self::lock),
            AllocateWindow::REQUEST => self.answer(argument, Self::allocate_window),
            AimWindow::REQUEST => self.answer(argument, Self::aim_window),
            AllocateHostBuffer::REQUEST => self.answer(argument, Self::allocate_host_buffer),
            SetCleanup::REQUEST => self.answer(argument, Self::set_cleanup),
            SetPower::REQUEST => self.answer(argument, Self::set_power),
            _ => Err(errno(EINVAL)),
        }
    }

    fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        let mapped = if offset >= HOST_BUFFERS {
            let bus_address = offset - HOST_BUFFERS + HostBuffer::bus_address(0);
            self.memory
                .with(bus_address, bytes, |_| ())
                .map_err(|_| errno(EINVAL))?;
            Mapped::HostBuffer { bus_address }
        } else {
            let base = if offset >= WRITE_COMBINING_WINDOWS {
                WRITE_COMBINING_WINDOWS
            } else {
                UNCACHED_WINDOWS
            };
            let bar_offset = offset.checked_sub(base).ok_or(errno(EINVAL))?;
            require(
                bar_offset.is_multiple_of(WINDOW_BYTES) && bytes as u64 <= WINDOW_BYTES,
                EINVAL,
            )?;
            require(bar_offset / WINDOW_BYTES < self.windows.into(), EPERM)?;
            Mapped::Window { bar_offset }
        };
        self.mappings.push((mapped, bytes));
        Ok(Mapping(self.mappings.len() - 1))
    }

    fn read(&mut self, mapping: Mapping, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        match self.locate(mapping, offset, bytes.len())? {
            Mapped::Window { bar_offset } => {
                self.device.read(Bar::SmallWindows, bar_offset, bytes)?
            }
            Mapped::HostBuffer { bus_address } => self.memory.read(bus_address, bytes)?,
        }
        Ok(())
    }

    fn write(&mut self, mapping: Mapping, offset: usize, bytes: &[u8]) -> io::Result<()> {
        match self.locate(mapping, offset, bytes.len())? {
            Mapped::Window { bar_offset } => {
                self.spend(self.device.write_cycles(bytes.len()));
                self.device.write(Bar::SmallWindows, bar_offset, bytes)?;
            }
            Mapped::HostBuffer { bus_address } => self.memory.write(bus_address, bytes)?,
        }
        Ok(())
    }

    fn now(&self) -> Duration {
        let nanoseconds =
            u128::from(self.cycles) * 1_000_000_000 / u128::from(self.cycles_per_second);
        Duration::from_nanos(nanoseconds as u64)
    }

    fn wait(&mut self, limit: Duration) -> io::Result<()> {
        let cycles =
            (limit.as_nanos() * u128::from(self.cycles_per_second)).div_ceil(1_000_000_000);
        self.cycles += self.device.advance(cycles as u64)?;
        Ok(())
    }
}

impl<D: PciDevice> Drop for StandIn<D> {
    fn drop(&mut self) {
        let SetCleanup {
            enabled,
            x,
            y,
            address,
            data,
            ..
        } = self.cleanup;
        if enabled == 1 {
            // Like the driver, this has nobody to tell of a failure.
            let _ = reach(&mut self.device, NocNode { x, y }, address).and_then(|offset| {
                self.device
                    .write(Bar::SmallWindows, offset, &(data as u32).to_le_bytes())
            });
        }
        self.memory.lock().clear();
        if !self.keeps_power {
            let _ = management::set_power(&mut self.device, 0);
        }
    }
}
