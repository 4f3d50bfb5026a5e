//! The calls of tt-kmd that lensing makes. A request number carries no size, so the layouts are pinned by tests.

use bytemuck::{Pod, Zeroable};

/// The argument of one call.
pub trait Ioctl: Pod {
    /// The request number.
    const REQUEST: u32;
    /// The call's name in the driver's header.
    const NAME: &'static str;
}

macro_rules! ioctls {
    ($($(#[$doc:meta])* $call:ident = $number:literal, struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
            #[repr(C)]
            #[allow(missing_docs, reason = "the fields are the driver's")]
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl Ioctl for $name {
                const REQUEST: u32 = 0xFA00 + $number;
                const NAME: &'static str = stringify!($call);
            }
        )*

        /// The size of a request's struct, if it is one of these.
        fn argument_bytes(request: u32) -> Option<usize> {
            match request {
                $($name::REQUEST => Some(size_of::<$name>()),)*
                _ => None,
            }
        }
    };
}

ioctls! {
    /// Which chip this is.
    GET_DEVICE_INFO = 0, struct DeviceInfo {
        output_room: u32,
        output_bytes: u32,
        vendor_id: u16,
        device_id: u16,
        subsystem_vendor_id: u16,
        subsystem_id: u16,
        bus_device_function: u16,
        max_dma_buffer_log2: u16,
        pci_domain: u16,
        reserved: u16,
    }
    /// Allocates host memory that the card can reach. It lasts until the file is closed.
    ALLOCATE_DMA_BUF = 3, struct AllocateHostBuffer {
        requested_bytes: u32,
        index: u8,
        flags: u8,
        reserved_in: [u8; 18],
        bus_address: u64,
        map_offset: u64,
        bytes: u32,
        padding: u32,
        noc_address: u64,
        reserved_out: u64,
    }
    /// Which release of the driver this is.
    GET_DRIVER_INFO = 5, struct DriverInfo {
        output_room: u32,
        output_bytes: u32,
        api: u32,
        major: u8,
        minor: u8,
        patch: u8,
        reserved: u8,
    }
    /// Takes one step of a reset. A step that fails is a call that succeeds, with `failed` set.
    RESET_DEVICE = 6, struct Reset {
        output_room: u32,
        step: u32,
        output_bytes: u32,
        failed: u32,
    }
    /// Works one of 64 advisory locks, which closing the file releases.
    LOCK_CTL = 8, struct Lock {
        output_room: u32,
        operation: u32,
        index: u8,
        reserved_in: [u8; 3],
        value: u8,
        reserved_out: [u8; 3],
    }
    /// Takes a window from the pool that all processes share.
    ALLOCATE_TLB = 11, struct AllocateWindow {
        bytes: u64,
        reserved_in: u64,
        id: u32,
        padding: u32,
        uncached_offset: u64,
        write_combining_offset: u64,
        reserved_out: u64,
    }
    /// Aims a window. It does not wait for earlier accesses.
    CONFIGURE_TLB = 13, struct AimWindow {
        id: u32,
        padding: u32,
        address: u64,
        x_end: u16,
        y_end: u16,
        x_start: u16,
        y_start: u16,
        noc: u8,
        multicast: u8,
        ordering: u8,
        linked: u8,
        static_channel: u8,
        reserved: [u8; 19],
    }
    /// Names one word that the driver writes when the file is closed, however the process ends.
    SET_NOC_CLEANUP = 14, struct SetCleanup {
        argument_bytes: u32,
        flags: u32,
        enabled: u8,
        x: u8,
        y: u8,
        noc: u8,
        reserved: u32,
        address: u64,
        data: u64,
    }
    /// Asks for clocks and power for as long as the file is open.
    SET_POWER_STATE = 15, struct SetPower {
        argument_bytes: u32,
        flags: u32,
        reserved: u8,
        validity: u8,
        power_flags: u16,
        settings: [u16; 14],
    }
}

impl DeviceInfo {
    /// The size of the fields that the driver fills.
    pub const OUTPUT_BYTES: u32 = 20;
}

impl DriverInfo {
    /// The size of the fields that the driver fills.
    pub const OUTPUT_BYTES: u32 = 12;
}

impl Reset {
    /// The size of the fields that the driver fills.
    pub const OUTPUT_BYTES: u32 = 8;
    /// The step that resets the PCIe link, from the bridge above the card.
    pub const LINK: u32 = 1;
    /// The step that resets the chip.
    pub const CHIP: u32 = 4;
    /// The step that sets the card up again afterwards.
    pub const RESUME: u32 = 6;
}

impl Lock {
    /// The size of the fields that the driver fills.
    pub const OUTPUT_BYTES: u32 = 4;
    /// The operation that takes the lock if it is free, and sets `value` to whether it was.
    pub const TRY: u32 = 0;
}

impl AllocateHostBuffer {
    /// The flag that asks for a `noc_address`.
    pub const ON_NOC: u8 = 2;
}

impl SetPower {
    /// The number of `power_flags` in use: the fast clock, DRAM, the Tensix cores and the general-purpose cores.
    pub const FLAGS: u8 = 4;
}

/// Whether this is a known call for which the driver stays within `argument`.
///
/// Some calls clear as many bytes as their first word claims to have room for.
pub fn is_in_bounds(request: u32, argument: &[u8]) -> bool {
    let room = match request {
        DeviceInfo::REQUEST => DeviceInfo::OUTPUT_BYTES,
        DriverInfo::REQUEST => DriverInfo::OUTPUT_BYTES,
        Reset::REQUEST => Reset::OUTPUT_BYTES,
        Lock::REQUEST => Lock::OUTPUT_BYTES,
        _ => u32::MAX,
    };
    argument_bytes(request) == Some(argument.len())
        && bytemuck::pod_read_unaligned::<u32>(&argument[..4]) <= room
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// The figures are those of `ioctl.h` in tt-kmd 2.10, through `sizeof` and `offsetof`.
    #[test]
    fn layouts_are_the_drivers() {
        macro_rules! layout {
            ($name:ident, $request:literal, $bytes:literal, $($field:ident @ $offset:literal),*) => {
                assert_eq!(($name::REQUEST, size_of::<$name>()), ($request, $bytes), stringify!($name));
                $(assert_eq!(offset_of!($name, $field), $offset, stringify!($name.$field));)*
            };
        }
        layout!(DeviceInfo, 0xFA00, 24, vendor_id @ 8, device_id @ 10, pci_domain @ 20);
        layout!(AllocateHostBuffer, 0xFA03, 64, index @ 4, flags @ 5, map_offset @ 32, bytes @ 40, noc_address @ 48);
        layout!(DriverInfo, 0xFA05, 16, api @ 8, major @ 12, minor @ 13, patch @ 14);
        layout!(Reset, 0xFA06, 16, step @ 4, failed @ 12);
        layout!(Lock, 0xFA08, 16, operation @ 4, index @ 8, value @ 12);
        layout!(AllocateWindow, 0xFA0B, 48, id @ 16, uncached_offset @ 24, write_combining_offset @ 32);
        layout!(AimWindow, 0xFA0D, 48, address @ 8, x_end @ 16, y_end @ 18, noc @ 24, ordering @ 26);
        layout!(SetCleanup, 0xFA0E, 32, enabled @ 8, x @ 9, y @ 10, noc @ 11, address @ 16, data @ 24);
        layout!(SetPower, 0xFA0F, 40, validity @ 9, power_flags @ 10, settings @ 12);
    }

    #[test]
    fn calls_that_would_overrun_their_argument_are_caught() {
        let info = |output_room| DriverInfo {
            output_room,
            ..DriverInfo::default()
        };
        assert!(is_in_bounds(
            DriverInfo::REQUEST,
            bytemuck::bytes_of(&info(12))
        ));
        assert!(!is_in_bounds(
            DriverInfo::REQUEST,
            bytemuck::bytes_of(&info(13))
        ));
        assert!(!is_in_bounds(AimWindow::REQUEST, &[0; 40]));
        assert!(!is_in_bounds(0xFA07, &[0; 32]));
    }
}
