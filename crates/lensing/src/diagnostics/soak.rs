//! Loading the whole grid and DRAM, while watching the clock, the power and the temperature.

use std::time::{Duration, Instant};

use lensing_graph::{Capture, Constant, Graph, Outputs, Shape, Stages};
use lensing_runtime::health::Finding;

use super::kernels::noise;
use super::selftest::{Session, Stopped};
use crate::device::unusable;
use crate::{Device, Precision, Result};

/// By the host's clock, since the emulator would need days for as many of its own.
pub(super) const SECONDS: u64 = 10;
const SUBJECT: &str = "soak";
const WIDTH: usize = 1024;
/// With so few, a matmul reads its weights from DRAM about as fast as it multiplies by them.
const ROWS_PER_CORE: usize = 8;
/// Long enough for the host's part between replays not to count.
const REPLAY: Duration = Duration::from_millis(4);
const MAX_LAYERS: u32 = 256;

pub(super) fn run(session: &mut Session, seconds: u64) -> std::result::Result<(), Stopped> {
    let card = session.device.clone();
    let mut load = match Load::new(&card) {
        Ok(load) => load,
        Err(error) => return session.note(Finding::bad(SUBJECT, error)),
    };
    let started = Instant::now();
    for second in 0..=seconds {
        let outcome = load.run_until(started + Duration::from_secs(second));
        let outcome = outcome.and_then(|()| reading(&card).map_err(unusable));
        let has_failed = outcome.is_err();
        session.judge(
            SUBJECT,
            outcome.map(|reading| format!("after {second} s: {reading}")),
        )?;
        if has_failed {
            return Ok(());
        }
    }
    let summary = format!(
        "{} replays of {} matmuls gave the same bits",
        load.replays, load.layers
    );
    session.note(Finding::good(SUBJECT, summary))
}

struct Load {
    capture: Box<dyn Capture>,
    layers: u32,
    expected: Outputs,
    replays: u32,
}

impl Load {
    fn new(card: &lensing_runtime::Device) -> Result<Load> {
        let device = Device::on(card.clone(), Precision::Exact);
        let rows = ROWS_PER_CORE * card.grid().cores() as usize;
        let mut load = Load::of(&device, rows, 1)?;
        let started = Instant::now();
        load.replay()?;
        match (REPLAY.div_duration_f32(started.elapsed()) as u32).min(MAX_LAYERS) {
            0 | 1 => Ok(load),
            layers => Load::of(&device, rows, layers),
        }
    }

    fn of(device: &Device, rows: usize, layers: u32) -> Result<Load> {
        let constant = |name, rows, scale: f32| {
            let shape = Shape::new(rows, WIDTH);
            let values = noise(rows as u32, shape.elements())
                .map(|byte| (f32::from(byte) / 127.5 - 1.0) * scale);
            Constant::new(name, shape, values.collect())
        };
        let mut g = Graph::new();
        // This scale keeps the variance, and so the switching that draws power.
        let weights = g.constant(&constant("weights", WIDTH, (3.0 / WIDTH as f32).sqrt()));
        let mut x = g.constant(&constant("tokens", rows, 1.0));
        for _ in 0..layers {
            x = g.linear(x, weights, None)?;
        }
        let digest = g.constant(&constant("digest", 32, 1.0));
        let digest = g.linear(x, digest, None)?;
        g.output("digest", digest);
        let mut capture = device.capture(&g, Stages::Skip)?;
        let expected = capture.run(&[], &mut |_| ())?;
        Ok(Load {
            capture,
            layers,
            expected,
            replays: 1,
        })
    }

    fn replay(&mut self) -> Result<()> {
        self.replays += 1;
        if self.capture.run(&[], &mut |_| ())? == self.expected {
            return Ok(());
        }
        Err(unusable(format!(
            "replay {} gave other bits than the first; check the card's cooling and its power cable",
            self.replays
        )))
    }

    fn run_until(&mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.replay()?;
        }
        Ok(())
    }
}

fn reading(card: &lensing_runtime::Device) -> lensing_runtime::Result<String> {
    let telemetry = card.telemetry()?;
    let changes = card.throttle_changes()?;
    let throttle = ["off", "on"][changes as usize % 2];
    let parts = [
        telemetry.clock_mhz().map(|mhz| format!("{mhz} MHz")),
        telemetry
            .core_watts()
            .map(|watts| format!("cores {watts} W")),
        telemetry
            .board_watts()
            .map(|watts| format!("board {watts} W")),
        telemetry
            .celsius()
            .map(|celsius| format!("{celsius:.1} °C")),
        Some(format!("throttle {throttle} after {changes} changes")),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use lensing_chip::grid::NocNode;
    use lensing_emulator::inject::{Event, tampered};
    use lensing_runtime::health::Verdict;

    use super::super::selftest::tests::{findings, small};
    use super::*;

    #[test]
    fn a_soak_logs_each_second_and_notices_a_changed_bit() {
        let sound = findings(small(), |session| run(session, 1));
        assert!(
            sound.iter().all(|it| it.verdict == Verdict::Good),
            "{sound:#?}"
        );
        assert_eq!(
            sound[1].text,
            "after 1 s: 1350 MHz, throttle off after 0 changes"
        );

        let mut downloads = 0;
        let flaky = tampered(small(), move |event| {
            if let Event::Read(NocNode::PCIE, 1.., bytes) = event {
                downloads += 1;
                bytes[0] ^= u8::from(downloads == 3);
            }
            Ok(())
        });
        let last = findings(flaky, |session| run(session, 100)).pop().unwrap();
        assert!(
            last.verdict == Verdict::Bad && last.text.starts_with("replay 3 gave other bits"),
            "{last:?}"
        );
    }
}
