//! The `lensing` command, for its binary and for the Python package. Only the command itself is a stable interface.

#![forbid(unsafe_code)]

mod batches;
mod classify;
mod clicks;
mod collection;
mod compare;
mod detect;
mod diagnostics;
mod dump;
mod embed;
mod eval;
mod features;
mod inspect;
mod label;
mod locate;
mod onnx;
mod options;
mod output;
mod profile;
mod progress;
mod read_args;
mod run;
mod segment;
mod serve;
mod setting;
mod table;
mod track;
mod video;
mod watcher;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Context;
use clap::Parser;
use lensing::report::printable;

use crate::collection::Incomplete;
use crate::video::CutShort;

/// SAM 3 and other vision transformers on the Tenstorrent Blackhole
#[derive(Parser)]
#[command(name = "lensing", version)]
enum Command {
    /// Find every instance of a phrase in an image or a video, or the object that you click, each with a mask
    Segment(segment::Arguments),
    /// Follow objects through a video, from clicks or a phrase, with ids that last
    Track(track::Arguments),
    /// Find objects, text and the elements of a screen, as boxes or points
    Locate(locate::Arguments),
    /// Answer requests for any of the models over HTTP, with a page to try them on
    Serve(serve::Arguments),
    /// Label a folder of images, as a training set in COCO's or YOLO's format
    Label(label::Arguments),
    /// Measure a segmenter's box and mask AP against a COCO annotation file
    Eval(eval::Arguments),
    /// Print the likeliest labels of images
    Classify(classify::Arguments),
    /// Compute the features of images and of their patches
    Embed(embed::Arguments),
    /// Find boxes around what phrases describe
    Detect(detect::Arguments),
    /// Run any vision model that was exported as ONNX
    Run(run::Arguments),
    /// Hold a model's tensors against the CPU reference or a dump, and name the first that drifts
    Compare(compare::Arguments),
    /// List a checkpoint's tensors, and a model's ops with their kernels and memory
    Inspect(inspect::Arguments),
    /// Time each op of a model: predicted by the emulator's clock, and on a card also measured
    Profile(profile::Arguments),
    /// Check each card and its driver, and give a remedy for what is wrong
    Doctor(diagnostics::Arguments),
    /// Check, time and soak a card beside the emulator, and write a report
    Selftest(diagnostics::SelftestArguments),
    /// Reset a card that nobody is using
    Reset(diagnostics::Arguments),
}

/// Runs a command line, whose first word is the program's name, and returns the exit status.
pub fn run(command_line: Vec<OsString>) -> u8 {
    let outcome = match Command::try_parse_from(command_line) {
        Ok(Command::Segment(arguments)) => segment::run(&arguments),
        Ok(Command::Track(arguments)) => track::run(&arguments),
        Ok(Command::Locate(arguments)) => locate::run(&arguments),
        Ok(Command::Serve(arguments)) => serve::run(arguments),
        Ok(Command::Label(arguments)) => label::run(&arguments),
        Ok(Command::Eval(arguments)) => eval::run(&arguments),
        Ok(Command::Classify(arguments)) => classify::run(&arguments),
        Ok(Command::Embed(arguments)) => embed::run(&arguments),
        Ok(Command::Detect(arguments)) => detect::run(&arguments),
        Ok(Command::Run(arguments)) => run::run(&arguments),
        Ok(Command::Compare(arguments)) => compare::run(&arguments),
        Ok(Command::Inspect(arguments)) => inspect::run(&arguments),
        Ok(Command::Profile(arguments)) => profile::run(&arguments),
        Ok(Command::Doctor(arguments)) => diagnostics::doctor(&arguments),
        Ok(Command::Selftest(arguments)) => diagnostics::selftest(&arguments),
        Ok(Command::Reset(arguments)) => diagnostics::reset(&arguments),
        // A bad value is bad input like any other, and gets one line. Clap explains the rest with the usage.
        Err(error) if error.kind() == clap::error::ErrorKind::ValueValidation => {
            let message = error.to_string();
            let message = message.trim_start_matches("error: ");
            let cause = message.split("\n\n").next().unwrap_or_default();
            Err(anyhow::anyhow!("{cause}"))
        }
        Err(error) => error.exit(),
    };
    match outcome {
        Ok(()) => 0,
        // A reader such as `head` has seen all that it wants.
        Err(error) if is_broken_pipe(&error) => 0,
        Err(error) => {
            tell(&format!("error: {error:#}"));
            match error.downcast_ref() {
                Some(&CutShort { exit_status, .. }) => exit_status,
                None if error.is::<Incomplete>() => Incomplete::EXIT_STATUS,
                None => 1,
            }
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a command's results to standard output.
fn print(text: &str) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write the results")
}

/// [`print`] for JSON that may be too long to hold twice.
fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, value)
        .map_err(io::Error::from)
        .and_then(|()| writeln!(out))
        .and_then(|()| out.flush())
        .context("cannot write the results")
}

fn warn(warnings: Vec<String>) {
    for warning in warnings {
        tell(&format!("warning: {warning}"));
    }
}

/// Writes one line to standard error, if that is still open.
fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}
