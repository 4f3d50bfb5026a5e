//! The vendor's simulator, github.com/tenstorrent/ttsim, as a [`PciDevice`] with 120 Tensix cores.

mod child;
mod wire;

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use lensing_chip::arc;
use lensing_chip::grid::CoreGrid;
use lensing_runtime::Capabilities;

use crate::kmd::management;
use crate::pci::{Bar, Fault, HostMemory, PciDevice};
use child::Child;

/// How many of ttsim's clocks count as a second. A clock is one RISC-V instruction on each RISC-V core, with any amount
/// of Tensix work for free, so this only sets how soon a hang is noticed: after about half a minute.
pub const CLOCKS_PER_SECOND: u64 = 4_000_000;

/// A telemetry tag that Blackhole's firmware leaves empty, and whose entry can therefore be given to another.
const UNUSED_TAG: u16 = 4;

/// libttsim in a child process. Writes are sent in batches, so a bad one may be reported by a later call.
pub struct Ttsim {
    child: Child,
    requests: BufWriter<UnixStream>,
    replies: BufReader<UnixStream>,
    memory: Option<Arc<dyn HostMemory>>,
    fault: Option<Fault>,
}

impl Ttsim {
    /// Starts the Blackhole build of libttsim that `library` names.
    pub fn start(library: &Path) -> Result<Ttsim, Fault> {
        let start = || {
            // Without a slash, the loader would search the system's folders and not the current one.
            let (child, socket) = Child::start(&library.canonicalize()?)?;
            let requests = BufWriter::with_capacity(1 << 16, socket.try_clone()?);
            let replies = BufReader::new(socket);
            io::Result::Ok(Ttsim {
                child,
                requests,
                replies,
                memory: None,
                fault: None,
            })
        };
        let advice = "build the Blackhole libttsim.so from github.com/tenstorrent/ttsim";
        let cannot = |cause: String| {
            Fault(format!(
                "cannot run {} ({cause}); {advice}",
                library.display()
            ))
        };
        let mut ttsim = start().map_err(|error| cannot(error.to_string()))?;
        ttsim
            .report_p150_columns()
            .map_err(|fault| cannot(fault.0))?;
        Ok(ttsim)
    }

    /// ttsim 1.10 has all 14 columns and no tag that counts them. This adds the tag that a current p150 has.
    fn report_p150_columns(&mut self) -> Result<(), Fault> {
        let table = u64::from(management::read(self, arc::TELEMETRY_TABLE)?);
        let values = u64::from(management::read(self, arc::TELEMETRY_VALUES)?);
        for index in 0..management::read(self, table + arc::TABLE_COUNT)? {
            let address = table + arc::TABLE_ENTRIES + 4 * u64::from(index);
            let entry = management::read(self, address)?;
            if [UNUSED_TAG, arc::TAG_TENSIX_COLUMNS].contains(&(entry as u16)) {
                management::write(
                    self,
                    address,
                    entry & !0xFFFF | u32::from(arc::TAG_TENSIX_COLUMNS),
                )?;
                management::write(
                    self,
                    values + 4 * u64::from(entry >> 16),
                    (1 << CoreGrid::P150.cols) - 1,
                )?;
            }
        }
        Ok(())
    }

    /// Talks to the child. The first failure ends it, and is the answer to every later call.
    fn exchange<T>(&mut self, talk: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        talk(self).map_err(|error| {
            let last_words = self.child.end();
            self.fault
                .insert(error.downcast().unwrap_or(Fault(last_words)))
                .clone()
        })
    }

    /// Serves the card's accesses to host memory until the reply comes, and gives its value.
    fn await_reply(&mut self, bytes: &mut [u8]) -> io::Result<u64> {
        loop {
            self.requests.flush()?;
            let wire::Header {
                kind,
                length,
                value,
            } = wire::receive(&mut self.replies)?;
            if kind == wire::REPLY {
                self.replies.read_exact(bytes)?;
                return Ok(value);
            }
            let memory = self.memory.as_ref().ok_or(Fault(
                "the card reached for host memory, and has none".into(),
            ))?;
            let mut data = vec![0; length as usize];
            if kind == wire::WRITE {
                self.replies.read_exact(&mut data)?;
                memory.write(value, &data)?;
            } else {
                memory.read(value, &mut data)?;
                wire::send(&mut self.requests, wire::REPLY, 0, &data)?;
            }
        }
    }
}

/// Where ttsim puts its BARs at start-up.
fn bar_base(bar: Bar) -> u64 {
    match bar {
        Bar::SmallWindows => 0x1_0000_0000,
        Bar::Controller => 0x1_2000_0000,
        Bar::LargeWindows => 0x8_0000_0000,
    }
}

impl PciDevice for Ttsim {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            unit_resets: false,
            load_macro: false,
            is_card: false,
        }
    }

    fn attach(&mut self, memory: Arc<dyn HostMemory>) {
        self.memory = Some(memory);
    }

    fn read(&mut self, bar: Bar, offset: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.exchange(|ttsim| {
            wire::ask_for(&mut ttsim.requests, bar_base(bar) + offset, bytes.len())?;
            ttsim.await_reply(bytes).map(drop)
        })
    }

    fn write(&mut self, bar: Bar, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.exchange(|ttsim| {
            wire::send(
                &mut ttsim.requests,
                wire::WRITE,
                bar_base(bar) + offset,
                bytes,
            )
        })
    }

    fn advance(&mut self, cycles: u64) -> Result<u64, Fault> {
        self.exchange(|ttsim| {
            wire::send(&mut ttsim.requests, wire::CLOCK, cycles, &[])?;
            ttsim.await_reply(&mut [])
        })
    }
}
