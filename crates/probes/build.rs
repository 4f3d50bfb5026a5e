//! Builds the probes, each for one RISC-V core and to run from where that RISC-V core starts.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};

use lensing_chip::memory_map::Risc;
use lensing_kernels_riscv::{BUILT, SOURCES};

/// `c/NAME.c` becomes `NAME/RISC.bin`.
const PROBES: &[(&str, Risc)] = &[
    ("clear", Risc::T0),
    ("clear", Risc::T1),
    ("clear", Risc::T2),
    ("noc", Risc::B),
    ("noc", Risc::Nc),
    ("tensix", Risc::T0),
    ("tensix", Risc::T1),
    ("loops", Risc::T0),
    ("loops", Risc::T1),
    ("loops", Risc::T2),
    ("handshake", Risc::T0),
    ("handshake", Risc::T1),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    for &(name, risc) in PROBES {
        let source = Path::new("c").join(name).with_extension("c");
        lensing_toolchain::build_custom(
            risc,
            &source,
            risc.default_start(),
            SOURCES.as_ref(),
            BUILT.as_ref(),
            &out.join(name),
        )?;
    }
    Ok(())
}
