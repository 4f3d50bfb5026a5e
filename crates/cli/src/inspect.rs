//! `lensing inspect`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use lensing::graph::table::columns;
use lensing::graph::{Checkpoint, Plan, PlannedOp};
use lensing::onnx::{Array, Onnx};
use lensing::{Error, ErrorKind, stored_tensors};
use serde_json::{Value, json};

use crate::onnx::{OnnxArgs, is_onnx};
use crate::setting::Setting;
use crate::{print, tell};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("name").required(true))]
pub struct Arguments {
    /// A Hub id, a folder, a weights file, an .onnx file, or a built-in model such as mini
    #[arg(value_name = "MODEL", group = "name")]
    positional: Option<PathBuf>,
    /// The same as MODEL
    #[arg(long, group = "name")]
    model: Option<PathBuf>,
    /// List only the checkpoint's tensors, which works for any architecture
    #[arg(long, conflicts_with = "plan")]
    tensors: bool,
    /// List only the ops, with their kernels, placement and memory
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    setting: Setting,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    onnx: OnnxArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let model = arguments
        .model
        .as_ref()
        .or(arguments.positional.as_ref())
        .expect("clap requires one");
    let onnx = if is_onnx(model) {
        Some(arguments.onnx.open(model)?)
    } else {
        arguments.onnx.refuse()?;
        None
    };
    let tensors = match &onnx {
        _ if arguments.plan => None,
        Some(onnx) => Some(onnx_tensors(onnx)),
        None => {
            Some(stored_tensors(model).map(|stored| (stored.to_string(), tensor_reports(stored)))?)
        }
    };
    let (listing, reports) = tensors.unzip();
    let mut planned = None;
    if !arguments.tensors {
        match plans(model, onnx.as_ref(), arguments) {
            // A checkpoint that nobody has ported yet is worth seeing too.
            Err(error)
                if !arguments.plan
                    && error.downcast_ref().map(Error::kind) == Some(ErrorKind::Model) =>
            {
                tell(&format!("warning: there is no plan to show: {error}"))
            }
            outcome => planned = Some(outcome?),
        }
    }
    if arguments.json {
        let (device, plans) = planned.unzip();
        let captures = plans.map(|plans| {
            plans
                .iter()
                .map(|(name, plan)| plan_report(name, plan))
                .collect::<Vec<_>>()
        });
        return print(
            &json!({"tensors": reports, "device": device, "captures": captures}).to_string(),
        );
    }
    let mut tables = Vec::from_iter(listing);
    if let Some((device, plans)) = planned {
        for (name, plan) in plans {
            tables.push(format!("The {name} on {device}\n{plan}"));
        }
    }
    print(&tables.join("\n\n"))
}

/// The device's name, and the model's plans on it.
fn plans(
    model: &Path,
    onnx: Option<&Onnx>,
    arguments: &Arguments,
) -> Result<(String, Vec<(String, Plan)>)> {
    let setting = &arguments.setting;
    let device = setting.device()?;
    let plans = match onnx {
        Some(onnx) => {
            let program = arguments.onnx.import(model, onnx, setting.size)?;
            vec![("model".into(), device.inspect(program.graph())?)]
        }
        None => setting.load(model, &device)?.plans()?,
    };
    Ok((device.name(), plans))
}

/// As a table with its inputs and outputs, and as JSON.
fn onnx_tensors(model: &Onnx) -> (String, Value) {
    let inputs = model
        .inputs()
        .iter()
        .map(|port| vec!["input".into(), port.to_string()]);
    let outputs = model
        .outputs()
        .iter()
        .map(|name| vec!["output".into(), name.clone()]);
    let listing = format!(
        "{}\n{}",
        crate::run::table(model.tensors()),
        columns(inputs.chain(outputs))
    );
    let report = |(name, array): &(String, Array)| json!({"name": name, "format": array.kind().to_string(), "shape": array.dims()});
    (
        listing.trim().into(),
        model.tensors().iter().map(report).collect(),
    )
}

fn tensor_reports(checkpoint: Checkpoint) -> Value {
    checkpoint
        .into_iter()
        .map(|(name, tensor)| json!({"name": name, "format": tensor.format(), "shape": tensor.dims()}))
        .collect()
}

fn plan_report(name: &str, plan: &Plan) -> Value {
    let op = |op: &PlannedOp| {
        json!({
            "layer": op.layer,
            "kernel": op.kernel,
            "detail": op.detail,
            "shape": [op.shape.rows, op.shape.cols],
            "format": op.format,
            "placement": op.placement,
            "bytes": op.bytes,
            "l1_bytes": op.l1_bytes,
        })
    };
    json!({
        "name": name,
        "peak_l1_bytes": plan.peak_l1_bytes(),
        "resident_bytes": plan.resident_bytes,
        "working_bytes": plan.working_bytes,
        "ops": plan.ops.iter().map(op).collect::<Vec<_>>(),
    })
}
