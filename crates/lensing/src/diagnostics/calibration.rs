//! The probes of the emulator's clock, on a device and on the emulator.

use std::thread::sleep;
use std::time::Duration;

use lensing_probes::{Bench, HEADER, Row, Unfit};
use lensing_runtime::Device;
use lensing_runtime::health::Finding;

use super::selftest::beside;

const SUBJECT: &str = "probe";

/// Gives the table for `make calibrate`. Probes replace the firmware, so nothing else can run afterwards.
pub(super) fn run(
    device: Device,
    rows: impl Iterator<Item = Row>,
    listener: &mut dyn FnMut(Finding),
) -> String {
    listener(await_full_clock(&device).unwrap_or_else(|error| Finding::bad(SUBJECT, error)));
    let mut table = format!("{HEADER}\n");
    let outcome = device.into_bare(|cores| {
        let mut card = Bench::Card(cores);
        for row in rows {
            let both = |measured| Ok((measured, row.measure(&mut Bench::Emulator)?));
            match row.measure(&mut card).and_then(both) {
                Ok((measured, predicted)) => {
                    table += &format!("{}\n", row.line(measured, predicted));
                    listener(beside(SUBJECT, row.id, measured, predicted, row.unit));
                }
                Err(error) if error.is::<Unfit>() => {
                    listener(Finding::good(
                        SUBJECT,
                        format!("{} is left out: {error}", row.id),
                    ));
                }
                // The probe's requests may still be in the NoC.
                Err(error) => return Err(format!("{}: {error:#}; run `lensing reset`", row.id)),
            }
        }
        Ok(())
    });
    if let Err(error) = outcome.unwrap_or_else(|error| Err(error.to_string())) {
        listener(Finding::bad(SUBJECT, error));
    }
    table
}

/// DRAM keeps its rate when a load lowers the clock, so its rows hold only at the clock that they are predicted for.
fn await_full_clock(device: &Device) -> lensing_runtime::Result<Finding> {
    const INTERVAL: Duration = Duration::from_millis(100);
    const LOOKS: u32 = 50;
    for _ in 0..LOOKS {
        if device.clock_hz()? >= lensing_chip::grid::CLOCK_HZ {
            return Ok(Finding::good(SUBJECT, "the clock is at its full rate"));
        }
        sleep(INTERVAL);
    }
    let mhz = device.clock_hz()? / 1_000_000;
    Ok(Finding::doubtful(
        SUBJECT,
        format!("the clock stays at {mhz} MHz, so DRAM will seem faster than it is"),
    ))
}

#[cfg(test)]
mod tests {
    use lensing_runtime::health::Verdict;

    use super::super::selftest::tests::small;
    use super::*;

    #[test]
    fn a_row_that_does_not_fit_is_named_and_the_rest_make_the_table() {
        let rows = lensing_probes::rows()
            .filter(|row| ["sfpu-13", "mcast-01", "dram-01"].contains(&row.id));
        let mut findings = Vec::new();
        let table = run(Device::open(small()).unwrap(), rows, &mut |finding| {
            findings.push(finding)
        });
        assert!(
            findings.iter().all(|it| it.verdict == Verdict::Good),
            "{findings:#?}"
        );
        assert!(
            findings[2].text.starts_with("mcast-01 is left out"),
            "{findings:#?}"
        );
        let ids: Vec<_> = table
            .lines()
            .filter_map(|line| line.split(',').next())
            .collect();
        assert_eq!(ids, ["id", "sfpu-13", "dram-01"]);
    }
}
