//! `lensing run`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lensing::graph::table::columns;
use lensing::onnx::{Array, Compiled, Kind};
use lensing::{Device, Precision};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::onnx::{Images, OnnxArgs, files};
use crate::output::Output;
use crate::read_args::ReadArgs;
use crate::{print, progress, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX file, with any external data beside it
    model: PathBuf,
    /// The same as --input
    #[arg(value_name = "NAME=FILE")]
    more_inputs: Vec<String>,
    /// Write the outputs here, with their names and shapes
    #[arg(long, value_name = "FILE.safetensors")]
    out: PathBuf,
    /// auto, card, card:N, emulator, emulator:p150-140, emulator:p100, ttsim or cpu
    #[arg(long, default_value = "auto")]
    device: String,
    /// exact or fast; the CPU always computes in fp32
    #[arg(long, default_value = "exact")]
    precision: Precision,
    /// Resize an image to this many pixels a side
    #[arg(long, value_name = "PIXELS")]
    size: Option<usize>,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    onnx: OnnxArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments {
        onnx, read, size, ..
    } = arguments;
    let model = onnx.open(&arguments.model)?;
    let files = files(&model, &[&onnx.inputs[..], &arguments.more_inputs].concat())?;
    let taken = files
        .iter()
        .flatten()
        .chain(model.external_files())
        .chain([&arguments.model]);
    let out = Output::new(
        &arguments.out,
        &taken.map(AsRef::as_ref).collect::<Vec<&Path>>(),
    )?;
    let inputs = onnx.read(
        &arguments.model,
        &model,
        &files,
        Images {
            read: *read,
            size: *size,
        },
    )?;

    let device = Device::open(&arguments.device, arguments.precision)?;
    let mut net = Compiled::new(model, &device);
    let (bar, listener) = progress::bar();
    net.on_progress(listener);
    let outputs = net.run(&inputs)?;
    drop(bar);
    if arguments.device.eq_ignore_ascii_case("auto") {
        tell(&format!("ran on {}", device.name()));
    }
    out.write(&safetensors(&outputs)?)?;
    if out.is_stream() {
        return Ok(());
    }
    print(table(&outputs).trim_end())
}

/// A line for each of `arrays`.
pub fn table(arrays: &[(String, Array)]) -> String {
    let row = |(name, array): &(String, Array)| {
        vec![
            name.clone(),
            array.kind().to_string(),
            format!("{:?}", array.dims()),
        ]
    };
    columns(arrays.iter().map(row))
}

fn safetensors(outputs: &[(String, Array)]) -> Result<Vec<u8>> {
    let encoded: Vec<Vec<u8>> = outputs.iter().map(|(_, array)| array.to_bytes()).collect();
    // A model may list an output twice.
    let mut views = BTreeMap::new();
    for ((name, array), bytes) in outputs.iter().zip(&encoded) {
        let format = match array.kind() {
            Kind::Float => Dtype::F32,
            Kind::Int => Dtype::I64,
            Kind::Bool => Dtype::BOOL,
        };
        views.insert(name, TensorView::new(format, array.dims().to_vec(), bytes)?);
    }
    Ok(safetensors::serialize(views, None)?)
}
