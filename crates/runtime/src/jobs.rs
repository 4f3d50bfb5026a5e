//! The running firmware: giving it jobs, and waiting for them with a deadline.

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use lensing_chip::abi::l1::{MAILBOX, STAMP_WORDS, STAMPS};
use lensing_chip::abi::mailbox::{
    HOST_COMPLETION, HOST_DATA, Job, JobKind, Mailbox, NOT_BOOTED, REPORTED,
};
use lensing_chip::memory_map::{L1_BYTES, Risc};

use crate::boot::Start;
use crate::link::Link;
use crate::shutdown::RunningJob;
use crate::telemetry::{Board, ChipLayout};
use crate::{Awaited, Error, Hang, Result, StuckRisc, boot, recovery};

/// How often, in the device's time, the host looks at the leader's progress.
pub(crate) const PROGRESS_INTERVAL: Duration = Duration::from_micros(100);
/// Booting takes a few thousand cycles, so the host looks sooner.
const BOOT_INTERVAL: Duration = Duration::from_micros(20);
const BOOT_TIMEOUT: Duration = Duration::from_millis(100);
/// Twenty times what the longest command needs.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

const SIGNATURE: u32 = MAILBOX + offset_of!(Mailbox, signature) as u32;
const JOB: u32 = MAILBOX + offset_of!(Mailbox, job) as u32;
const DOORBELL: u32 = MAILBOX + offset_of!(Mailbox, doorbell) as u32;
const RELEASED: u32 = MAILBOX + offset_of!(Mailbox, released) as u32;
const OUT_OF_RANGE: u32 = MAILBOX + offset_of!(Mailbox, out_of_range) as u32;

/// A booted card. Dropping it stops every RISC-V core.
pub(crate) struct Firmware {
    pub link: Link,
    pub timeout: Duration,
    layout: ChipLayout,
    /// Jobs since boot. Like the firmware's counters, it wraps.
    jobs: u32,
    hung: bool,
    /// Whether the cores would start only without clearing what an earlier program left.
    pub is_uncleared: bool,
}

impl Firmware {
    /// Starts the firmware on every RISC-V core, whatever ran before.
    pub fn boot(link: Link, board: Board) -> Result<Firmware> {
        let mut firmware = Firmware {
            link,
            layout: board.layout,
            timeout: DEFAULT_TIMEOUT,
            jobs: 0,
            hung: false,
            is_uncleared: false,
        };
        boot::halt(&mut firmware.link, board.layout.grid)?;
        boot::load(&mut firmware.link, board)?;
        if !firmware.link.capabilities().unit_resets {
            firmware.start(board, Start::Plain)?;
            return Ok(firmware);
        }
        // Instructions that an earlier program left queued may run only in the first start, and move the Src banks. It
        // ends with every Tensix thread empty and no unit gated, so the second begins from a known state.
        let cleared = firmware.start(board, Start::Ungated).and_then(|()| {
            boot::halt(&mut firmware.link, board.layout.grid)?;
            firmware.start(board, Start::Gated)
        });
        match cleared {
            // No card has run the code that clears, so it may be what keeps the cores from starting.
            Err(Error::Unusable { .. }) => {
                boot::halt(&mut firmware.link, board.layout.grid)?;
                firmware.start(board, Start::Plain)?;
                firmware.is_uncleared = true;
            }
            outcome => outcome?,
        }
        Ok(firmware)
    }

    fn start(&mut self, board: Board, start: Start) -> Result<()> {
        boot::start(&mut self.link, board, start)?;
        let deadline = self.link.now() + BOOT_TIMEOUT;
        for core in 0..self.layout.grid.cores() {
            loop {
                let overdue = self.link.now() > deadline;
                let riscs = self.mailbox(core)?.riscs;
                if riscs.iter().all(|risc| risc.finished != NOT_BOOTED) {
                    break;
                }
                if overdue {
                    return Err(self.failed_start()?);
                }
                self.link.wait(BOOT_INTERVAL)?;
            }
        }
        Ok(())
    }

    fn failed_start(&mut self) -> Result<Error> {
        let stuck = self.stuck_riscs()?;
        let only_threads = stuck.iter().all(|stuck| stuck.risc.thread().is_some());
        let reason = match stuck.first() {
            // No soft reset frees a Tensix thread from a wait.
            Some(StuckRisc { core, risc, .. }) if only_threads => format!(
                "an earlier program left the thread of {risc} of Tensix core {core:?} waiting; \
                 run `lensing reset`"
            ),
            _ => format!(
                "{} of its RISC-V cores do not start; check its power cable, then run \
                 `lensing reset`",
                stuck.len()
            ),
        };
        Ok(self.link.unusable(reason))
    }

    /// Halts every RISC-V core. Later jobs are refused, as after one that has not finished.
    pub fn stop(&mut self) -> Result<()> {
        self.jobs = self.jobs.wrapping_add(1);
        boot::halt(&mut self.link, self.layout.grid)?;
        // What replaces the firmware may leave anything in its mailbox.
        self.link
            .write_words(self.layout.grid.node(0), &[(SIGNATURE, 0)])
    }

    /// Runs some commands. `describe` names one by its place among them, and `on_progress` hears how many have
    /// finished.
    pub fn replay(
        &mut self,
        address: u32,
        commands: Range<usize>,
        describe: &dyn Fn(usize) -> String,
        on_progress: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let job = Job {
            kind: JobKind::Replay,
            address,
            count: commands.len() as u32,
            first: commands.start as u32,
            ..Job::default()
        };
        self.run(job, describe, on_progress)
    }

    /// If a command of the last replay has reported values beyond its range, how many commands followed it.
    pub fn take_out_of_range(&mut self) -> Result<Option<usize>> {
        let leader = self.layout.grid.node(0);
        let report: u32 = self.link.read_value(leader, OUT_OF_RANGE)?;
        if report == 0 {
            return Ok(None);
        }
        self.link.write_words(leader, &[(OUT_OF_RANGE, 0)])?;
        let last_epoch: u32 = self.link.read_value(leader, RELEASED)?;
        Ok(Some((last_epoch.wrapping_sub(report) & !REPORTED) as usize))
    }

    /// The cycles that each of the last replay's `count` commands took, by the leader's timer.
    pub fn stamped_cycles(&mut self, count: usize) -> Result<Vec<u32>> {
        let leader = self.layout.grid.node(0);
        let mut stamps = vec![0u32; STAMP_WORDS as usize];
        let end = self
            .link
            .read_value::<u32>(leader, RELEASED)?
            .wrapping_add(1);
        self.link
            .read(leader, STAMPS.into(), bytemuck::cast_slice_mut(&mut stamps))?;
        let stamp = |back: usize| stamps[(end.wrapping_sub(back as u32) % STAMP_WORDS) as usize];
        Ok((0..count)
            .rev()
            .map(|back| stamp(back).wrapping_sub(stamp(back + 1)))
            .collect())
    }

    /// Fills `bytes` with `runs` equal runs from each bank in turn, which start `stride` apart from `address` on.
    pub fn download(
        &mut self,
        address: u32,
        runs: u32,
        stride: u32,
        bytes: &mut [u8],
    ) -> Result<()> {
        let count = bytes.len() as u32 / self.layout.banks / runs;
        let job = Job {
            kind: JobKind::Download,
            address,
            count,
            runs,
            stride,
            ..Job::default()
        };
        self.run(job, &|_| "a download".to_owned(), &mut |_| {})?;
        self.link.read_host_buffer(HOST_DATA, bytes)
    }

    fn run(
        &mut self,
        job: Job,
        describe: &dyn Fn(usize) -> String,
        on_progress: &mut dyn FnMut(usize),
    ) -> Result<()> {
        if !self.is_idle()? {
            return Err(Error::Unfinished {
                device: self.link.name(),
            });
        }
        let _running = self.link.capabilities().is_card.then(RunningJob::begin);
        let leader = self.layout.grid.node(0);
        let first_epoch: u32 = self.link.read_value(leader, RELEASED)?;
        self.link.write(leader, JOB, bytemuck::bytes_of(&job))?;
        self.jobs = self.jobs.wrapping_add(1);
        self.link.write_words(leader, &[(DOORBELL, self.jobs)])?;

        let mut finished = 0;
        let mut moved = self.link.now();
        let mut looked = moved;
        loop {
            self.link.wait(PROGRESS_INTERVAL)?;
            // The time is taken first, so that a host that was held up does not blame the device.
            let now = self.link.now();
            if self.is_idle()? {
                return Ok(());
            }
            if now - looked < PROGRESS_INTERVAL {
                continue;
            }
            looked = now;
            let started = self
                .link
                .read_value::<u32>(leader, RELEASED)?
                .wrapping_sub(first_epoch);
            if started <= job.count && started > finished + 1 {
                finished = started - 1;
                moved = now;
                on_progress(finished as usize);
            } else if now - moved > self.timeout {
                return Err(self.hang(describe(finished as usize))?);
            }
        }
    }

    fn is_idle(&mut self) -> Result<bool> {
        let mut completed = [0; 4];
        self.link
            .read_host_buffer(HOST_COMPLETION, &mut completed)?;
        Ok(u32::from_le_bytes(completed) == self.jobs)
    }

    fn mailbox(&mut self, core: u32) -> Result<Mailbox> {
        self.link.read_value(self.layout.grid.node(core), MAILBOX)
    }

    fn hang(&mut self, activity: String) -> Result<Error> {
        self.hung = true;
        let riscs = self.stuck_riscs()?;
        let intruders = self.link.other_users();
        let waits = self.link.deadlock();
        Ok(Error::Hang(Box::new(Hang {
            device: self.link.name(),
            activity,
            waited: self.timeout,
            riscs,
            intruders,
            waits,
        })))
    }

    /// The RISC-V cores that have not finished their part, as the mailboxes show it.
    fn stuck_riscs(&mut self) -> Result<Vec<StuckRisc>> {
        let grid = self.layout.grid;
        let mut riscs = Vec::new();
        for core in 0..grid.cores() {
            let mailbox = self.mailbox(core)?;
            for (risc, status) in Risc::ALL.into_iter().zip(mailbox.riscs) {
                if status.finished == mailbox.released.value {
                    continue;
                }
                let address = status.awaited_address;
                let wanted = status.awaited_value;
                let mut awaited = None;
                if (1..L1_BYTES).contains(&address) && address.is_multiple_of(4) {
                    awaited = Some(Awaited {
                        address,
                        wanted,
                        seen: self.link.read_value(grid.node(core), address)?,
                    });
                }
                riscs.push(StuckRisc {
                    core: grid.position(core),
                    risc,
                    awaited,
                });
            }
        }
        Ok(riscs)
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        // If these fail the card is gone, and the driver's clean-up still keeps the leader from host memory.
        if !self.hung {
            let _ = recovery::let_finish(&mut self.link, self.layout.grid, self.timeout);
        }
        let _ = boot::halt(&mut self.link, self.layout.grid);
    }
}
