//! Checking an open device step by step, as far as it goes.

use lensing_chip::grid::CLOCK_HZ;

use crate::file::Release;
use crate::link::Link;
use crate::{Device, Driver, Telemetry, probes};

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The device is as it should be.
    Good,
    /// The device works, but could work better.
    Doubtful,
    /// The device cannot be used.
    Bad,
}

/// The outcome of one check.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was checked.
    pub subject: &'static str,
    /// How it ended.
    pub verdict: Verdict,
    /// What was found and, unless that is good, the remedy.
    pub text: String,
}

impl Finding {
    /// A check that passed.
    pub fn good(subject: &'static str, text: impl ToString) -> Finding {
        Finding {
            subject,
            verdict: Verdict::Good,
            text: text.to_string(),
        }
    }

    /// A check that passed with a warning.
    pub fn doubtful(subject: &'static str, text: impl ToString) -> Finding {
        Finding {
            verdict: Verdict::Doubtful,
            ..Finding::good(subject, text)
        }
    }

    /// A check that failed.
    pub fn bad(subject: &'static str, text: impl ToString) -> Finding {
        Finding {
            verdict: Verdict::Bad,
            ..Finding::good(subject, text)
        }
    }
}

/// Opens a device as [`Device::open`] does, and runs the probes. The findings end with the first bad one.
pub fn examine(driver: Box<dyn Driver>) -> Vec<Finding> {
    examine_further(driver, |_| None)
}

/// Like [`examine`], with one more check for a device that has passed all others.
pub fn examine_further(
    driver: Box<dyn Driver>,
    last: fn(&Device) -> Option<Finding>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let outcome = open(driver, &mut |finding| findings.push(finding)).and_then(|device| {
        for (subject, probe) in probes::ALL {
            let outcome = probe(&device).map_err(|error| Finding::bad(subject, error))?;
            findings.push(Finding::good(subject, outcome));
        }
        Ok(last(&device))
    });
    findings.extend(outcome.unwrap_or_else(Some));
    findings
}

/// Opens a device as [`Device::open`] does. Tells `note` of each step that passes, and gives the one that fails.
pub fn open(driver: Box<dyn Driver>, note: &mut dyn FnMut(Finding)) -> Result<Device, Finding> {
    let mut link = Link::open(driver).map_err(|error| Finding::bad("driver", error))?;
    note(driver_finding(link.release));

    let firmware = Telemetry::read(&mut link)
        .map_err(|error| Finding::bad("firmware", error))?
        .firmware();
    note(Finding::good(
        "firmware",
        firmware
            .as_deref()
            .unwrap_or("running, of an unknown version"),
    ));

    let telemetry =
        Telemetry::once_powered(&mut link).map_err(|error| Finding::bad("clock", error))?;
    note(clock_finding(telemetry.clock_mhz(), link.release));

    let grid = telemetry
        .grid()
        .map_err(|reason| Finding::bad("grid", link.unusable(reason)))?;
    note(Finding::good(
        "grid",
        format!(
            "{} Tensix cores, in {} columns and {} rows",
            grid.cores(),
            grid.cols,
            grid.rows
        ),
    ));

    let banks = telemetry
        .banks()
        .map_err(|reason| Finding::bad("banks", link.unusable(reason)))?;
    note(Finding::good(
        "banks",
        format!("{banks} of DRAM, all trained"),
    ));

    let board = telemetry
        .board(&link)
        .map_err(|error| Finding::bad("banks", error))?;
    let (device, was_left_unfinished) =
        Device::take_over(link, board).map_err(|error| Finding::bad("cores", error))?;
    if was_left_unfinished {
        note(Finding::good(
            "recovery",
            "an earlier process left a replay unfinished, and the card works again",
        ));
    }
    note(if device.is_uncleared() {
        Finding::doubtful(
            "cores",
            "they start only if they keep what earlier programs left in the coprocessor; \
             run `lensing reset` after any other program, and report this",
        )
    } else {
        Finding::good("cores", "all five RISC-V cores start on every Tensix core")
    });
    Ok(device)
}

fn driver_finding(release: Release) -> Finding {
    if release >= Release::EXCLUSION {
        return Finding::good("driver", format!("tt-kmd {release}"));
    }
    let risk = "lets other programs open the card during a run";
    Finding::doubtful(
        "driver",
        format!(
            "tt-kmd {release} {risk}; install {} or later",
            Release::EXCLUSION
        ),
    )
}

fn clock_finding(clock_mhz: Option<u32>, release: Release) -> Finding {
    let full = (CLOCK_HZ / 1_000_000) as u32;
    let text = match clock_mhz {
        Some(mhz) if mhz >= full => return Finding::good("clock", format!("{mhz} MHz")),
        Some(mhz) if release < Release::POWER => {
            format!(
                "{mhz} MHz of {full}; install tt-kmd {} or later, which can ask for more",
                Release::POWER
            )
        }
        Some(mhz) => format!("{mhz} MHz of {full}; check the card's cooling"),
        None => "the firmware does not report it; update it with tt-flash".to_owned(),
    };
    Finding::doubtful("clock", text)
}
