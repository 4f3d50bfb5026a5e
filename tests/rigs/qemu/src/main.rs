//! `make test-driver`: lensing's own binary and the unmodified tt-kmd in a guest, with the emulator as its card.

#![forbid(unsafe_code)]

mod guest;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use guest::{GuestStep, Life, output_of};
use serde_json::Value;

const INTERRUPTED: i32 = 128 + 2;
const KILLED: i32 = 128 + 9;

/// Each step of `init.sh` that every guest takes, with its exit status and words from its output.
const EXPECTED: [(&str, i32, &str); 10] = [
    ("no-driver", 1, "modprobe tenstorrent"),
    ("load", 0, ""),
    ("conformance", 0, "test result: ok"),
    ("held", 1, "in use by process"),
    ("mini", 0, ""),
    ("kill", KILLED, ""),
    ("reset", 0, "card:0 has been reset"),
    ("interrupt", INTERRUPTED, ""),
    ("doctor", 0, "1350 MHz"),
    ("remove", 1, "was reset or removed while in use"),
];

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [module, kernel, lensing, scene, suite] = &arguments[..] else {
        bail!(
            "give the paths of tenstorrent.ko, its kernel, lensing, an image, and the driver's test program"
        );
    };
    let mini = [
        "--prompt", "car", "--model", "mini", "--device", "emulator", "--json",
    ];
    let expected = results(&output_of(
        Command::new(lensing).arg("segment").arg(scene).args(mini),
    )?)?;
    ensure!(
        expected[0]["instances"][0].is_object(),
        "mini finds no car in {}",
        scene.display()
    );

    let programs = [
        ("busybox", Path::new("/bin/busybox")),
        ("lensing", lensing),
        ("suite", suite),
    ];
    let archive = guest::archive(
        &[("tenstorrent.ko", module), ("scene.png", scene)],
        &programs,
    )?;
    for (with_iommu, host) in [(true, "with an IOMMU"), (false, "without an IOMMU")] {
        let life = guest::live(kernel, &archive, with_iommu).context(host)?;
        ensure!(
            (life.translations > 0) == with_iommu,
            "{} accesses were translated {host}",
            life.translations
        );
        judge(&life, &expected, with_iommu).context(host)?;
        println!("Every step passed {host}.");
    }
    Ok(())
}

/// The part of `lensing segment --json` that does not depend on the device's name or speed.
fn results(output: &[u8]) -> Result<Value> {
    Ok(serde_json::from_slice::<Value>(output)?["results"].take())
}

fn judge(life: &Life, expected: &Value, powers_down: bool) -> Result<()> {
    let step = |name: &str| {
        let mut steps = life.steps.iter();
        steps
            .find(|step| step.name == name)
            .with_context(|| format!("{name} did not end"))
    };
    for (name, status, words) in EXPECTED {
        let step = step(name)?;
        ensure!(
            step.status == Some(status),
            "{name} ended with {:?}, not {status}",
            step.status
        );
        ensure!(step.output.contains(words), "{name} did not say {words:?}");
    }
    ensure!(
        !step("doctor")?.output.contains("left a replay unfinished"),
        "Ctrl-C did not wait for the replay"
    );
    for name in ["mini", "after-kill"] {
        let GuestStep { output, status, .. } = step(name)?;
        // A card that is powered down in mid-replay may need a reset.
        if name == "after-kill" && powers_down && *status == Some(1) {
            ensure!(
                output.contains("run `lensing reset`"),
                "{name} gave no remedy"
            );
        } else {
            ensure!(
                *status == Some(0) && results(output.as_bytes())? == *expected,
                "{name} differs from the emulator's results"
            );
        }
    }
    Ok(())
}
