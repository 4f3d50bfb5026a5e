//! Taking over a card on which an earlier process left a job.

use std::time::Duration;

use lensing_chip::abi::l1::MAILBOX;
use lensing_chip::abi::mailbox::{Mailbox, SIGNATURE};
use lensing_chip::grid::CoreGrid;
use lensing_chip::memory_map::{Risc, SOFT_RESET};
use lensing_chip::niu;

use crate::jobs::PROGRESS_INTERVAL;
use crate::link::Link;
use crate::{Error, Result};

/// Gives a job that nobody waits for any more the time to end, and gives whether one is left unfinished.
///
/// A killed process's job runs on only where nothing powers the card down. Elsewhere its cores have been stopped.
pub(crate) fn let_finish(link: &mut Link, grid: CoreGrid, timeout: Duration) -> Result<bool> {
    let leader = grid.node(0);
    let is_stopped = link.read_value::<u32>(leader, SOFT_RESET)? & Risc::B.reset_bit() != 0;
    let mut epoch = None;
    let mut moved = link.now();
    loop {
        let now = link.now();
        let mailbox: Mailbox = link.read_value(leader, MAILBOX)?;
        if mailbox.signature.value != SIGNATURE || mailbox.completed.value == mailbox.doorbell.value
        {
            return Ok(false);
        }
        if epoch.replace(mailbox.released.value) != Some(mailbox.released.value) {
            moved = now;
        }
        if is_stopped || now - moved > timeout {
            return Ok(true);
        }
        link.pause(PROGRESS_INTERVAL)?;
    }
}

/// Refuses a card on which a core stopped between linked packets. Their path stays reserved, and that core's next
/// request would break the NoC.
pub(crate) fn check_paths(link: &mut Link, grid: CoreGrid) -> Result<()> {
    for core in 0..grid.cores() {
        for unit in [niu::BASE, niu::BASE + niu::NOC_STRIDE] {
            for initiator in 0..niu::INITIATORS {
                let register = unit + initiator * niu::INITIATOR_STRIDE + niu::CONTROL;
                if link.read_value::<u32>(grid.node(core), register)? & niu::CONTROL_LINKED != 0 {
                    return Err(link.unusable(format!(
                        "an earlier process ended while Tensix core {:?} held a multicast's path; \
                         run `lensing reset`",
                        grid.position(core)
                    )));
                }
            }
        }
    }
    Ok(())
}

/// Puts a failure that follows an unfinished job down to that job.
pub(crate) fn blame(error: Error) -> Error {
    match error {
        Error::Hang(hang) => needs_reset(hang.device),
        Error::Fault { device, .. } => needs_reset(device),
        _ => error,
    }
}

pub(crate) fn needs_reset(device: String) -> Error {
    let reason = "an earlier process ended in mid-replay, and the card has not worked since; run `lensing reset`";
    Error::Unusable {
        device,
        reason: reason.to_owned(),
    }
}
