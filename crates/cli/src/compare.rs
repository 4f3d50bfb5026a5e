//! `lensing compare`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lensing::{Compare, Comparison, Difference};
use serde_json::{Value, json};

use crate::onnx::{Images, OnnxArgs, files, is_onnx};
use crate::read_args::ReadArgs;
use crate::setting::Setting;
use crate::{print, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG, JPEG, WebP, TIFF, BMP, GIF, HEIC or AVIF file
    #[arg(required_unless_present = "inputs")]
    image: Option<PathBuf>,
    /// Any model that another command takes
    #[arg(long)]
    model: PathBuf,
    /// What to find: one phrase for a model that segments, and one or more for one that detects or locates
    #[arg(long = "prompt", value_name = "PHRASE")]
    phrases: Vec<String>,
    /// Compare with the stages in this file, and not with the CPU reference
    #[arg(long, value_name = "DUMP")]
    against: Option<PathBuf>,
    /// Run each op alone on the reference's inputs, so that only its own error shows
    #[arg(long, conflicts_with = "against")]
    each_op: bool,
    /// The relative error above which a tensor drifts [default: by device and precision]
    #[arg(long, allow_negative_numbers = true)]
    limit: Option<f64>,
    #[command(flatten)]
    setting: Setting,
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    onnx: OnnxArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut compare = Compare::on(&arguments.setting.device()?);
    if let Some(dump) = &arguments.against {
        compare = compare.against(dump);
    }
    if arguments.each_op {
        compare = compare.each_op();
    }
    if let Some(limit) = arguments.limit {
        compare = compare.limit(limit);
    }
    let comparison = if is_onnx(&arguments.model) {
        of_onnx(arguments, &compare)?
    } else {
        of_built_in(arguments, &compare)?
    };
    print(&if arguments.json {
        report(&comparison).to_string()
    } else {
        comparison.to_string()
    })?;
    match comparison.first_drift() {
        Some(first) => bail!("{} is the first to drift", first.name),
        None => Ok(()),
    }
}

fn of_built_in(arguments: &Arguments, compare: &Compare) -> Result<Comparison> {
    arguments.onnx.refuse()?;
    let image = arguments
        .read
        .open(arguments.image.as_ref().context("give an image")?)?;
    Ok(compare.model(|device| {
        let mut model = arguments.setting.load(&arguments.model, device)?;
        let _bar = progress::watch(&mut model);
        model.stages(&image, &arguments.phrases)
    })?)
}

fn of_onnx(arguments: &Arguments, compare: &Compare) -> Result<Comparison> {
    ensure!(
        arguments.phrases.is_empty(),
        "an ONNX model takes no --prompt; leave it out"
    );
    let model = arguments.onnx.open(&arguments.model)?;
    let mut given = arguments.onnx.inputs.clone();
    given.extend(
        arguments
            .image
            .iter()
            .map(|image| image.to_string_lossy().into()),
    );
    let images = Images {
        read: arguments.read,
        size: arguments.setting.size,
    };
    let inputs = arguments
        .onnx
        .read(&arguments.model, &model, &files(&model, &given)?, images)?;
    Ok(compare.onnx(&model, &inputs)?)
}

/// An error that is not finite is `null`, and so is `from_inputs` where it was not measured.
fn report(comparison: &Comparison) -> Value {
    let tensor = |difference: &Difference| {
        json!({
            "name": difference.name,
            "shape": [difference.shape.rows, difference.shape.cols],
            "error": difference.error,
            "largest": difference.largest,
            "from_inputs": difference.from_inputs,
        })
    };
    json!({
        "device": comparison.device,
        "against": comparison.against,
        "limit": comparison.limit,
        "first_drift": comparison.first_drift().map(|first| &first.name),
        "tensors": comparison.differences.iter().map(tensor).collect::<Vec<_>>(),
        "unmatched": comparison.unmatched,
        "host_functions": comparison.host_functions,
    })
}
