//! Builds the firmware images that the crate embeds.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> ExitCode {
    let folder = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    match lensing_toolchain::build(&folder("CARGO_MANIFEST_DIR").join("c"), &folder("OUT_DIR")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
