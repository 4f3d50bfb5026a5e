//! For tests: a driver that misbehaves to order, and a chip that outlives those who open it.

mod installed;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use lensing_chip::grid::NocNode;
use lensing_runtime::ioctl::{AimWindow, AllocateWindow, Ioctl};
use lensing_runtime::{Capabilities, Driver, Mapping};

pub use installed::Installed;

/// A way in which a card's load macros could differ from the documented ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacroDefect {
    /// Delays count cycles even where they are set to count instructions.
    CountsCycles,
    /// Stores come after half their delay.
    EarlyStores,
}

/// What passes between the runtime and its driver. The host buffer counts as [`NocNode::PCIE`].
pub enum Event<'a> {
    /// The reply to the call with this request number.
    Reply(u32, &'a mut [u8]),
    /// Bytes that were read from an address.
    Read(NocNode, u64, &'a mut [u8]),
    /// Bytes that are about to be written to an address. If they are cleared, the write is lost.
    Write(NocNode, u64, &'a mut Vec<u8>),
    /// Time is about to pass.
    Wait,
}

impl Event<'_> {
    /// Changes the reply, if this is one to `I`.
    pub fn on_reply<I: Ioctl>(self, alter: impl FnOnce(I) -> io::Result<I>) -> io::Result<()> {
        if let Event::Reply(request, reply) = self
            && request == I::REQUEST
        {
            let altered = alter(bytemuck::pod_read_unaligned(reply))?;
            reply.copy_from_slice(bytemuck::bytes_of(&altered));
        }
        Ok(())
    }
}

/// `driver`, with each event shown to `hook`, which may change it or make it fail.
pub fn tampered(
    driver: Box<dyn Driver>,
    hook: impl FnMut(Event) -> io::Result<()> + Send + 'static,
) -> Box<dyn Driver> {
    Box::new(Tampered {
        driver,
        hook,
        windows: Vec::new(),
        mapped: HashMap::new(),
        aims: HashMap::new(),
    })
}

struct Tampered<F> {
    driver: Box<dyn Driver>,
    hook: F,
    windows: Vec<AllocateWindow>,
    /// The window behind each mapping that has one.
    mapped: HashMap<usize, u32>,
    aims: HashMap<u32, (NocNode, u64)>,
}

impl<F> Tampered<F> {
    fn target(&self, mapping: Mapping, offset: usize) -> (NocNode, u64) {
        let (node, base) = self
            .mapped
            .get(&mapping.0)
            .map_or((NocNode::PCIE, 0), |window| self.aims[window]);
        (node, base + offset as u64)
    }
}

impl<F: FnMut(Event) -> io::Result<()> + Send> Driver for Tampered<F> {
    fn name(&self) -> &str {
        self.driver.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.driver.capabilities()
    }

    fn other_users(&self) -> Vec<u32> {
        self.driver.other_users()
    }

    fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()> {
        self.driver.ioctl(request, argument)?;
        if request == AllocateWindow::REQUEST {
            self.windows.push(bytemuck::pod_read_unaligned(argument));
        } else if request == AimWindow::REQUEST {
            let AimWindow {
                id,
                address,
                x_end,
                y_end,
                ..
            } = bytemuck::pod_read_unaligned(argument);
            let node = NocNode {
                x: x_end as u8,
                y: y_end as u8,
            };
            self.aims.insert(id, (node, address));
        }
        (self.hook)(Event::Reply(request, argument))
    }

    fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        let mapping = self.driver.map(offset, bytes)?;
        let window = self
            .windows
            .iter()
            .find(|it| [it.uncached_offset, it.write_combining_offset].contains(&offset));
        if let Some(window) = window {
            self.mapped.insert(mapping.0, window.id);
        }
        Ok(mapping)
    }

    fn read(&mut self, mapping: Mapping, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        let (node, address) = self.target(mapping, offset);
        self.driver.read(mapping, offset, bytes)?;
        (self.hook)(Event::Read(node, address, bytes))
    }

    fn write(&mut self, mapping: Mapping, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let (node, address) = self.target(mapping, offset);
        let mut bytes = bytes.to_vec();
        (self.hook)(Event::Write(node, address, &mut bytes))?;
        if bytes.is_empty() {
            Ok(())
        } else {
            self.driver.write(mapping, offset, &bytes)
        }
    }

    fn now(&self) -> Duration {
        self.driver.now()
    }

    fn wait(&mut self, limit: Duration) -> io::Result<()> {
        (self.hook)(Event::Wait)?;
        self.driver.wait(limit)
    }
}
