//! The vendor's matmul, blocked as its benchmark (`tests/ttnn/unit_tests/benchmarks/test_benchmark.py`) blocks it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use lensing_probes::Conditions;
use serde_json::Value;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/ttnn.sh");
const TILE: u32 = 32;
/// In the order of their fidelity phases. Each phase takes [`PHASE_CYCLES`] for a matmul of two tiles.
const FIDELITIES: [&str; 4] = ["LoFi", "HiFi2", "HiFi3", "HiFi4"];
const PHASE_CYCLES: f64 = 16.0;
/// The most cycles of the matrix unit that a row may need. More would take the emulator a quarter of an hour.
const MAX_CYCLES: f64 = 1e7;

/// For a format and one core's share of M, K and N: into how many parts the benchmark cuts its K, its M and its N.
fn cuts(format: &str, share: [u32; 3]) -> [u32; 3] {
    match (format, share) {
        ("bf16", [384, 384, 384]) => [4, 1, 1],
        ("bf16", [256, 384, 384] | [384, 384, 512] | [384, 512, 512])
        | ("bfp8", [384, 384, 384 | 512])
        | ("bfp4", [384 | 512, 512, 512]) => [2, 1, 1],
        ("bfp4", [1024, 1024, 1024]) => [2, 2, 2],
        ("bfp4", [2048, 2048, 2048]) => [4, 4, 4],
        (_, [512, 512, 512]) => [1, 2, 2],
        (_, [1024, 1024, 1024]) => [2, 4, 4],
        (_, [2048, 2048, 2048]) => [4, 8, 8],
        _ => [1, 1, 1],
    }
}

fn fidelity(conditions: &Conditions) -> Option<&'static str> {
    FIDELITIES.into_iter().find(|name| conditions.says(name))
}

/// ttnn takes ten seconds to start, so one process serves every row.
#[derive(Default)]
pub struct Ttnn(Option<Child>);

impl Ttnn {
    /// The percentage of T1's time in which the matrix units would do the work.
    pub fn utilisation(&mut self, conditions: &Conditions) -> Result<Option<f64>> {
        let format = ["bf16", "bfp8", "bfp4"]
            .into_iter()
            .find(|format| conditions.says(format));
        let phases = FIDELITIES
            .iter()
            .position(|fidelity| conditions.says(fidelity));
        let grid = conditions.whole("grid # x #");
        let shape = conditions.whole("# x # x #");
        let (Some([columns, rows]), Some([m, k, n]), Some(format), Some(phases)) =
            (grid, shape, format, phases)
        else {
            bail!(
                "give the grid (grid 13x10), MxKxN (640x832x832), the format (bfp8) and the fidelity (LoFi)"
            );
        };
        let fits = |size: u32, cores: u32| {
            size > 0 && cores > 0 && size.is_multiple_of(cores.saturating_mul(TILE))
        };
        ensure!(
            fits(m, rows) && fits(k, columns) && fits(n, columns),
            "the grid does not share out whole tiles"
        );
        let tile_matmuls = [m / rows, k, n / columns]
            .map(|size| f64::from(size / TILE))
            .iter()
            .product::<f64>();
        let ideal = tile_matmuls * (phases + 1) as f64 * PHASE_CYCLES;
        if ideal > MAX_CYCLES {
            return Ok(None);
        }
        let [k_cuts, m_cuts, n_cuts] = cuts(format, [m / rows, k / columns, n / columns]);
        let k_block = k / columns / TILE / k_cuts;
        let fidelity = FIDELITIES[phases];
        let memory = if conditions.says("sharded") {
            "sharded"
        } else {
            "dram"
        };
        let arguments = format!(
            "matmul {m}x{k}x{n} --grid {columns}x{rows} --format {format} --fidelity {fidelity} --memory {memory} \
             --depth {k_block} --blocks {m_cuts}x{n_cuts}"
        );
        Ok(Some(100.0 * ideal / self.ask(&arguments, "math_cycles")?))
    }

    /// A grid's microseconds if the row gives its blocking, or one core's nanoseconds.
    pub fn time(&mut self, conditions: &Conditions) -> Result<Option<f64>> {
        let (Some([columns, rows]), Some([m, k, n]), Some([k_block]), Some(fidelity)) = (
            conditions.whole("grid # x #"),
            conditions.whole("# x # x #"),
            conditions.whole("K block #"),
            fidelity(conditions),
        ) else {
            return self.on_one_core(conditions);
        };
        if !conditions.says("ttnn") {
            return Ok(None);
        }
        // The weights' format is not published, and bf16 is the slower guess.
        let mut arguments = format!(
            "matmul {m}x{k}x{n} --grid {columns}x{rows} --format bf16 --fidelity {fidelity} --memory l1 --depth {k_block}"
        );
        if conditions.says("fp32 Dst") {
            arguments += " --fp32";
        }
        if let Some([high, wide]) = conditions.whole("subblock # x #") {
            arguments += &format!(" --subblock {high}x{wide}");
        }
        self.ask(&arguments, "us").map(Some)
    }

    /// The nanoseconds of a matmul that one core repeats within its kernel. The measured program is bf16 at HiFi2.
    pub fn in_subblocks(&mut self, conditions: &Conditions) -> Result<Option<f64>> {
        let (Some([m, k, n]), Some([high, wide])) = (
            conditions.whole("# x # x #"),
            conditions.whole("subblock # x #"),
        ) else {
            return Ok(None);
        };
        let [tall, broad] = [high, wide].map(|tiles| tiles.saturating_mul(TILE));
        ensure!(
            [(m, tall), (k, TILE), (n, broad)]
                .iter()
                .all(|&(size, step)| size > 0 && size.is_multiple_of(step)),
            "the matmul is not made of whole subblocks"
        );
        // 0.63 takes a tall subblock only if it is as wide as the result. The difference leaves out the kernel's start.
        const SUBBLOCKS: u32 = 16;
        let mut time = |subblocks: u32| {
            let arguments = format!(
                "matmul {}x{k}x{broad} --grid 1x1 --format bf16 --fidelity HiFi2 --memory local --depth {} \
                 --subblock {high}x{wide}",
                subblocks * tall,
                k / TILE
            );
            self.ask(&arguments, "us")
        };
        let each = (time(2 * SUBBLOCKS)? - time(SUBBLOCKS)?) / f64::from(SUBBLOCKS);
        Ok(Some(
            1e3 * each * f64::from(m / tall) * f64::from(n / broad),
        ))
    }

    /// The nanoseconds that one core takes with both operands in its own L1.
    fn on_one_core(&mut self, conditions: &Conditions) -> Result<Option<f64>> {
        let shape = conditions
            .whole("# x # x #")
            .filter(|_| conditions.says("one core") && conditions.says("local L1"));
        let Some([m, k, n]) = shape else {
            return Ok(None);
        };
        let arguments = format!(
            "matmul {m}x{k}x{n} --grid 1x1 --format bf16 --weights bfp8 --memory local --depth {}",
            k / TILE
        );
        Ok(Some(1e3 * self.ask(&arguments, "us")?))
    }

    fn ask(&mut self, arguments: &str, figure: &str) -> Result<f64> {
        let start = || {
            Command::new(SCRIPT)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
        };
        let child = match &mut self.0 {
            Some(child) => child,
            none => none.insert(start().with_context(|| format!("cannot start {SCRIPT}"))?),
        };
        let mut line = String::new();
        let pipes = child.stdin.as_mut().zip(child.stdout.as_mut());
        let (questions, answers) = pipes.context("ttnn has no pipes")?;
        if writeln!(questions, "{arguments}").is_err()
            || BufReader::new(answers).read_line(&mut line)? == 0
        {
            self.stop();
            bail!("ttnn ended; `make ttnn` installs it");
        }
        let answer: Value = serde_json::from_str(&line)?;
        answer[figure]
            .as_f64()
            .with_context(|| format!("ttnn refuses: {}", answer["refused"]))
    }

    fn stop(&mut self) {
        // Waiting closes its input first, at which it ends.
        if let Some(mut child) = self.0.take() {
            _ = child.wait();
        }
    }
}

impl Drop for Ttnn {
    fn drop(&mut self) {
        self.stop();
    }
}
