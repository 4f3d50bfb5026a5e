//! `lensing selftest`: every check and measurement that a card's owner can make, in one run.

use lensing_runtime::health::{self, Finding, Verdict};
use lensing_runtime::{Device, Driver, probes};

use super::{blocks, calibration, doctor, kernels, soak};

/// How much a self-test does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Whether the results are right.
    Checks,
    /// Also how long things take, and how the card bears a load.
    Everything,
}

/// The device can take no more work.
pub(super) struct Stopped;

/// A device under test, and who hears of it.
pub(super) struct Session<'a> {
    pub device: Device,
    listener: &'a mut dyn FnMut(Finding),
}

impl Session<'_> {
    /// Passes a finding on. After a bad one the test goes on only if the device still takes jobs.
    pub fn note(&mut self, finding: Finding) -> Result<(), Stopped> {
        let is_bad = finding.verdict == Verdict::Bad;
        (self.listener)(finding);
        let answers = |device: &Device| {
            device
                .allocate(64, 1)
                .and_then(|buffer| device.read(&buffer))
                .is_ok()
        };
        if is_bad && !answers(&self.device) {
            return self.stop("the device takes no more work; run `lensing reset`");
        }
        Ok(())
    }

    pub fn judge(
        &mut self,
        subject: &'static str,
        outcome: Result<String, impl ToString>,
    ) -> Result<(), Stopped> {
        self.note(match outcome {
            Ok(text) => Finding::good(subject, text),
            Err(error) => Finding::bad(subject, error),
        })
    }

    fn stop(&mut self, reason: &str) -> Result<(), Stopped> {
        (self.listener)(Finding::doubtful("stopped", reason));
        Err(Stopped)
    }

    fn check(&mut self) -> Result<(), Stopped> {
        let [l1, dram, noc] = probes::ALL;
        let mut has_memory = true;
        for (subject, probe) in [l1, dram] {
            let outcome = probe(&self.device);
            has_memory &= outcome.is_ok();
            self.judge(subject, outcome)?;
        }
        if !has_memory {
            return self
                .stop("a command that such memory has changed could hang the card and its host");
        }
        for (subject, probe) in [noc].into_iter().chain(probes::ORDERS) {
            self.judge(subject, probe(&self.device))?;
        }
        self.note(doctor::vet(&self.device))?;
        // If the plain kernels were wrong too, the comparisons below say where.
        self.device.settle_load_macros(false);
        kernels::compare_all(self)
    }
}

/// Tells `listener` of each finding as it is made. A failure ends the test only where going on is not safe.
///
/// If it gets to the probes, it gives their figures as a table that `make calibrate` reads.
pub fn selftest(
    driver: Box<dyn Driver>,
    extent: Extent,
    listener: &mut dyn FnMut(Finding),
) -> Option<String> {
    let device = health::open(driver, listener)
        .map_err(&mut *listener)
        .ok()?;
    let mut session = Session { device, listener };
    session.check().ok()?;
    if extent == Extent::Checks {
        return None;
    }
    blocks::time_all(&mut session, "synthetic", &blocks::OF_SAM3).ok()?;
    soak::run(&mut session, soak::SECONDS).ok()?;
    Some(calibration::run(
        session.device,
        lensing_probes::rows(),
        session.listener,
    ))
}

/// A measured figure beside the predicted one. A large error is what lensing's authors most need to hear of.
pub(super) fn beside(
    subject: &'static str,
    what: &str,
    measured: f64,
    predicted: f64,
    unit: &str,
) -> Finding {
    const USUAL_ERROR: f64 = 0.25;
    let error = predicted / measured - 1.0;
    let text = format!(
        "{what}: {measured:.2} {unit}, predicted {predicted:.2} ({:+.1}%)",
        100.0 * error
    );
    if error.abs() <= USUAL_ERROR {
        Finding::good(subject, text)
    } else {
        Finding::doubtful(subject, text)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use lensing_chip::grid::CoreGrid;
    use lensing_emulator::chip::Options;

    use super::*;

    /// A small emulator.
    pub fn small() -> Box<dyn Driver> {
        let grid = CoreGrid { cols: 2, rows: 10 };
        lensing_emulator::open_with(
            "emulator",
            Options {
                grid,
                ..Options::default()
            },
        )
    }

    /// What one part of the test finds.
    pub fn findings(
        driver: Box<dyn Driver>,
        part: impl FnOnce(&mut Session) -> Result<(), Stopped>,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        let device = Device::open(driver).unwrap();
        let listener = &mut |finding| findings.push(finding);
        assert!(part(&mut Session { device, listener }).is_ok());
        findings
    }
}
