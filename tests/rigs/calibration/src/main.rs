//! Repeats each measurement in a table on the emulator. `docs/calibration.md` explains the result.

#![forbid(unsafe_code)]

mod gemm;
mod table;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use lensing_probes::{Bench, median};

use gemm::Ttnn;
use table::{GRID_MATMUL, Measurement};

/// The figure that the emulator gives, or none if nothing here repeats such a row.
fn predict(row: &Measurement, ttnn: &mut Ttnn) -> Result<Option<f64>> {
    match row.kind.as_str() {
        GRID_MATMUL => ttnn.utilisation(&row.conditions),
        "gemm_other" | "gemm_dst" => ttnn.time(&row.conditions),
        "subblock" => ttnn.in_subblocks(&row.conditions),
        kind => lensing_probes::measure(kind, &row.conditions, &mut Bench::Emulator),
    }
}

fn calibrate(path: &Path) -> Result<()> {
    let rows = fs::read(path)
        .map_err(Into::into)
        .and_then(|bytes| table::read(&bytes));
    let rows = rows.with_context(|| format!("cannot read {}", path.display()))?;
    let mut out = io::stdout();
    let mut errors = Vec::new();
    let mut left_out = Vec::new();
    let mut failed = 0;
    let mut ttnn = Ttnn::default();
    for row in &rows {
        match (predict(row, &mut ttnn), row.measured) {
            (Ok(Some(predicted)), Some(measured)) => {
                let error = 100.0 * (predicted / measured - 1.0);
                writeln!(out, "{} {predicted:.2} {measured} {error:+.1}%", row.id)?;
                errors.push(error.abs());
            }
            (Ok(Some(predicted)), None) => writeln!(out, "{} {predicted:.2} - -", row.id)?,
            (Ok(None), _) => left_out.push(row.id.as_str()),
            (Err(error), _) => {
                eprintln!("{} cannot run: {error:#}", row.id);
                failed += 1;
            }
        }
    }
    if !left_out.is_empty() {
        eprintln!("no probe repeats {}", left_out.join(", "));
    }
    ensure!(
        left_out.len() < rows.len(),
        "{} has no row that a probe repeats",
        path.display()
    );
    let percent = |error: Option<f64>| error.map_or("-".to_owned(), |error| format!("{error:.1}%"));
    let count = errors.len();
    let worst = errors.iter().copied().reduce(f64::max);
    writeln!(
        out,
        "median {} worst {} over {count} rows",
        percent(median(errors)),
        percent(worst)
    )?;
    ensure!(failed == 0, "{failed} of the rows could not run");
    Ok(())
}

fn main() -> ExitCode {
    let run = || match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [path] => calibrate(path.as_ref()),
        _ => bail!("give one file of rows, such as tests/rigs/calibration/silicon.csv"),
    };
    if let Err(error) = run() {
        eprintln!("{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
