//! Command buffers, before and after they move to the device.

use std::time::Duration;

use lensing_chip::abi::command::KERNEL_MASK;
use lensing_chip::abi::kernels::KERNELS;
use lensing_chip::abi::{Command, Kernel};

use crate::Buffer;

/// Commands that run one after another, each on the whole grid.
#[derive(Debug, Default)]
pub struct CommandBuffer {
    pub(crate) commands: Vec<Command>,
    labels: Vec<String>,
    pub(crate) kept: Vec<Buffer>,
}

impl CommandBuffer {
    /// An empty buffer.
    pub fn new() -> CommandBuffer {
        CommandBuffer::default()
    }

    /// Appends a run of the kernel that takes `K`. The label appears in the report of a hang.
    pub fn push<K: Kernel>(&mut self, label: impl Into<String>, arguments: &K) {
        self.push_command(label, Command::new(arguments));
    }

    /// Appends a command that is already encoded.
    pub fn push_command(&mut self, label: impl Into<String>, command: Command) {
        self.commands.push(command);
        self.labels.push(label.into());
    }

    /// Keeps `buffer` allocated for as long as the commands exist, because an argument holds its address.
    pub fn keep(&mut self, buffer: &Buffer) {
        self.kept.push(buffer.clone());
    }

    /// The label of each command.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The words of each command's arguments.
    pub fn arguments(&self) -> impl Iterator<Item = &[u32]> {
        self.commands.iter().map(|command| &command.arguments[..])
    }

    pub(crate) fn describe(&self, index: usize) -> String {
        let kernel = KERNELS[(self.commands[index].kernel & KERNEL_MASK) as usize].name;
        format!(
            "command {} of {} ({kernel}, {:?})",
            index + 1,
            self.commands.len(),
            self.labels[index]
        )
    }
}

/// A command buffer in DRAM, ready to be replayed any number of times.
#[derive(Debug)]
pub struct LoadedCommands {
    pub(crate) source: CommandBuffer,
    pub(crate) pages: Buffer,
}

impl LoadedCommands {
    /// The label of each command.
    pub fn labels(&self) -> &[String] {
        self.source.labels()
    }

    /// The bytes that the Tensix cores read.
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.source.commands)
    }
}

/// How long a range of commands took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// The time from the doorbell to the completion, as the host saw it.
    pub elapsed: Duration,
    /// The cycles from the start of each command to the start of the next.
    pub cycles: Vec<u32>,
}
