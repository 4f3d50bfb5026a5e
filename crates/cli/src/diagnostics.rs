//! `lensing doctor`, `lensing selftest` and `lensing reset`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use lensing::diagnostics::{self, Extent, Finding, Verdict};

use crate::output::Output;
use crate::printable;

#[derive(clap::Args)]
pub struct Arguments {
    /// card or card:N; doctor and selftest also take a simulated device
    #[arg(long, default_value = "card")]
    device: String,
}

#[derive(clap::Args)]
pub struct SelftestArguments {
    #[command(flatten)]
    target: Arguments,
    /// Where to write the report
    #[arg(long, value_name = "FILE", default_value = "lensing-selftest.txt")]
    report: PathBuf,
    /// Only check the results: time nothing, and leave out the soak
    #[arg(long)]
    quick: bool,
}

fn line(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Good => "ok",
        Verdict::Doubtful => "warning",
        Verdict::Bad => "FAILED",
    };
    format!(
        "  {verdict:<8} {:<10} {}\n",
        finding.subject,
        printable(&finding.text)
    )
}

/// A reader that has gone must not turn a failed check into a success.
fn show(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}

pub fn doctor(arguments: &Arguments) -> Result<()> {
    let mut sick = Vec::new();
    for (device, findings) in diagnostics::doctor(&arguments.device)? {
        show(&format!(
            "{device}\n{}",
            findings.iter().map(line).collect::<String>()
        ));
        if findings
            .iter()
            .any(|finding| finding.verdict == Verdict::Bad)
        {
            sick.push(device);
        }
    }
    ensure!(sick.is_empty(), "a check failed on {}", sick.join(" and "));
    Ok(())
}

pub fn selftest(arguments: &SelftestArguments) -> Result<()> {
    let output = Output::new(&arguments.report, &[])?;
    let driver = diagnostics::open_blackhole(&arguments.target.device)?;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = env!("CARGO_PKG_VERSION");
    let processor = std::env::consts::ARCH;
    let mut report = format!(
        "{}, with lensing {version} on {processor} Linux {}\n",
        driver.name(),
        kernel.trim()
    );
    show(&report);

    let extent = if arguments.quick {
        Extent::Checks
    } else {
        Extent::Everything
    };
    let mut failed = Vec::new();
    let table = diagnostics::selftest(driver, extent, &mut |finding| {
        show(&line(&finding));
        report += &line(&finding);
        failed.extend((finding.verdict == Verdict::Bad).then_some(finding.subject));
        // A sick card can take its host down, so each finding is saved at once.
        if !output.is_stream() {
            // The last write reports a failure.
            let _ = output.write(report.as_bytes());
        }
    });
    report.extend(table.map(|table| format!("\n{table}")));
    output.write(report.as_bytes())?;
    let path = arguments.report.display();
    failed.dedup();
    ensure!(
        failed.is_empty(),
        "the self-test failed at {}; attach {path} to a bug report",
        failed.join(", ")
    );
    show(&format!("No check failed. The report is in {path}\n"));
    Ok(())
}

pub fn reset(arguments: &Arguments) -> Result<()> {
    show(&format!(
        "{} has been reset; `lensing doctor` checks it\n",
        diagnostics::reset(&arguments.device)?
    ));
    Ok(())
}
