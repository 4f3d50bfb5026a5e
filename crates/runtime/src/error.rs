//! What can go wrong, each with its remedy.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use lensing_chip::memory_map::Risc;

/// The result of the runtime's calls.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of the runtime.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error("there is no card at {}; `ls /dev/tenstorrent` lists this machine's cards", path.display())]
    NoSuchCard { path: PathBuf },
    #[error("this machine has no Blackhole card; `lspci -d 1e52:` lists Tenstorrent's devices")]
    NoCard,
    #[error(
        "TT_VISIBLE_DEVICES={list:?} hides every Blackhole card; change it, or name one as card:N"
    )]
    NoneVisible { list: String },
    #[error(
        "TT_VISIBLE_DEVICES has {entry:?}, which is none of the {count} devices here; give positions from 0, in the \
         order of the PCI addresses, or such addresses"
    )]
    NotVisible { entry: String, count: usize },
    #[error(
        "a Blackhole is on the PCI bus but has no device file; load tt-kmd with `sudo modprobe tenstorrent`"
    )]
    NoDriver,
    #[error(
        "{device} is in use by {}; end it, or choose another card",
        processes(users)
    )]
    Busy { device: String, users: Vec<u32> },
    #[error("you may not open {}; install tt-kmd's udev rule, or join the group that owns the file", path.display())]
    Forbidden { path: PathBuf },
    #[error(
        "{device} was reset or removed while in use, and its memory is lost; open it again, or run `lensing reset`"
    )]
    WasReset { device: String },
    #[error(
        "{device} does not answer on the bus; run `lensing reset`, and if that fails switch the host off and on"
    )]
    Silent { device: String },
    #[error("cannot open {}: {cause}", path.display())]
    Open { path: PathBuf, cause: io::Error },
    #[error("{device} cannot be used: {reason}")]
    Unusable { device: String, reason: String },
    #[error("{device}: the driver refused {call}: {cause}")]
    Refused {
        device: String,
        call: &'static str,
        cause: io::Error,
    },
    /// A simulation met something undefined, or an access failed.
    #[error("{device}: {cause}")]
    Fault { device: String, cause: io::Error },
    #[error(
        "the device's DRAM has no room for {wanted} bytes: {free} of {total} are free, and the largest piece is {largest}"
    )]
    OutOfMemory {
        wanted: u64,
        free: u64,
        largest: u64,
        total: u64,
    },
    #[error("{0}")]
    Hang(Box<Hang>),
    #[error("{device} has not finished its earlier work; open it again")]
    Unfinished { device: String },
    /// The replay ran to its end, but the command at this place met values for which its result would be wrong.
    #[error("command {} met values beyond the range of its kernel", command + 1)]
    OutOfRange { command: usize },
    /// The caller broke a stated rule.
    #[error("{0}")]
    Misuse(String),
}

/// Names the processes with these ids. One in another container has the id 0.
fn processes(ids: &[u32]) -> String {
    let known: Vec<_> = ids
        .iter()
        .filter(|&&id| id != 0)
        .map(u32::to_string)
        .collect();
    if known.is_empty() {
        "another process".to_owned()
    } else {
        format!("process {}", known.join(" and "))
    }
}

/// Work that made no progress before its deadline.
#[derive(Debug)]
pub struct Hang {
    /// The device's name.
    pub device: String,
    /// What it was doing.
    pub activity: String,
    /// For how much of the device's time nothing moved.
    pub waited: Duration,
    /// Every RISC-V core that has not finished its part.
    pub riscs: Vec<StuckRisc>,
    /// The other processes that have the device open, and so may have stopped its RISC-V cores.
    pub intruders: Vec<u32>,
    /// What a simulator sees each RISC-V core and Tensix thread waiting for, the rarest waits first.
    pub waits: Vec<String>,
}

/// A RISC-V core that has not finished its part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StuckRisc {
    /// The column and the row of its Tensix core.
    pub core: (u32, u32),
    /// Which of the five it is.
    pub risc: Risc,
    /// The counter that it waits on, if it does.
    pub awaited: Option<Awaited>,
}

/// A counter in L1 that has not got far enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// Where it is.
    pub address: u32,
    /// What the RISC-V core waits for.
    pub wanted: u32,
    /// What it holds.
    pub seen: u32,
}

impl fmt::Display for StuckRisc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (col, row) = self.core;
        write!(f, "{} of Tensix core ({col}, {row}) ", self.risc)?;
        match self.awaited {
            Some(Awaited {
                address,
                wanted,
                seen,
            }) => write!(
                f,
                "waits for the word at {address:#x} to reach {wanted}, and it holds {seen}"
            ),
            None => f.write_str("has not finished"),
        }
    }
}

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Enough RISC-V cores to show one whole Tensix core and the start of the next.
        const SHOWN: usize = 8;
        write!(
            f,
            "{} made no progress for {:?} in {}",
            self.device, self.waited, self.activity
        )?;
        if !self.intruders.is_empty() {
            write!(f, "; {} has opened it too", processes(&self.intruders))?;
        }
        for stuck in self.riscs.iter().take(SHOWN) {
            write!(f, "; {stuck}")?;
        }
        match self.riscs.len() {
0 => f.write_str("; no RISC-V core is in a kernel, so a transfer was lost or the firmware was overwritten")?,
1..=SHOWN => {}
count => write!(f, "; and {} more RISC-V cores", count - SHOWN)?,
}
        for wait in self.waits.iter().take(2 * SHOWN) {
            write!(f, "\n  {wait}")?;
        }
        Ok(())
    }
}
