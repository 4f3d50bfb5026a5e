//! A command: one kernel with its arguments, the same for every core.

use crate::abi::schema::Shared;

shared! {
    /// Size of a [`Command`].
    pub const COMMAND_BYTES: u32 = 768;
    /// Room for a kernel's arguments.
    pub const ARGUMENT_WORDS: u32 = COMMAND_BYTES / 4 - 2;

    /// The bits of [`Command::kernel`] that name the kernel. The others are flags.
    pub const KERNEL_MASK: u32 = 0xFF;
    /// For a matmul: a column's head may read its first weights as soon as it has finished the command before.
    pub const PREFETCH_TO_HEAD: u32 = 1 << 29;
    /// The same, and it may multicast the first slot to cores that are still running that command.
    pub const PREFETCH_TO_COLUMN: u32 = 1 << 30;
    /// In L1, added to [`Command::kernel`] for the last command of a replay.
    pub const ENDS_REPLAY: u32 = 1 << 31;

    /// One page of a command buffer.
    pub struct Command {
        /// Which kernel to run.
        pub kernel: u32,
        /// Its argument struct, then zeros.
        pub arguments: [u32; ARGUMENT_WORDS as usize],
        /// In L1: the epoch in which it runs. It comes last, so whoever sees it has all the rest.
        pub epoch: u32,
    }
}

/// The argument struct of a kernel.
pub trait Kernel: Shared {
    /// The kernel's place in the firmware's table.
    const ID: u32;
    /// The kernel's name.
    const NAME: &'static str;
}

impl Command {
    /// The command that runs `K` with these arguments.
    pub fn new<K: Kernel>(arguments: &K) -> Command {
        let mut command = Command {
            kernel: K::ID,
            ..Command::default()
        };
        bytemuck::bytes_of_mut(&mut command.arguments)[..size_of::<K>()]
            .copy_from_slice(bytemuck::bytes_of(arguments));
        command
    }
}
