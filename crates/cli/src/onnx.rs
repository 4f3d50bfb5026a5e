//! The flags of every command that takes an ONNX model: its inputs, and the accuracy of its modules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use lensing::graph::{Accuracy, Grid, Stages};
use lensing::onnx::{Array, Dim, Kind, Onnx, Port, Program};
use lensing::{Image, Interpolation, Preprocessor, Pretrained, Resize};

use crate::read_args::ReadArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "For an ONNX model")]
pub struct OnnxArgs {
    /// An input, as a .npy file or an image; may be repeated. A model with one input needs no NAME
    #[arg(long = "input", value_name = "NAME=FILE")]
    pub inputs: Vec<String>,
    /// Run a module and all in it as device, exact or fp32; may be repeated
    #[arg(long, value_name = "MODULE=ACCURACY", value_parser = wish)]
    accuracy: Vec<(String, Accuracy)>,
    /// Subtract this from an image's levels, which run from 0 to 1 [default: as preprocessor_config.json beside the model says]
    #[arg(long, value_name = "R,G,B", value_parser = levels, requires = "std", allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// Then divide them by this
    #[arg(long, value_name = "R,G,B", value_parser = levels, requires = "mean")]
    std: Option<[f32; 3]>,
}

/// How images are read and resized.
#[derive(Clone, Copy)]
pub struct Images {
    pub read: ReadArgs,
    pub size: Option<usize>,
}

fn wish(text: &str) -> Result<(String, Accuracy)> {
    let (module, name) = text
        .rsplit_once('=')
        .context("write it as MODULE=ACCURACY")?;
    Ok((module.trim().into(), lensing::onnx::accuracy(name.trim())?))
}

fn levels(text: &str) -> Result<[f32; 3]> {
    let numbers: Result<Vec<f32>, _> = text
        .split(',')
        .map(|number| number.trim().parse())
        .collect();
    match numbers.as_deref() {
        Ok(&[all]) if all.is_finite() => Ok([all; 3]),
        Ok(&[r, g, b]) if (r + g + b).is_finite() => Ok([r, g, b]),
        _ => bail!("give one number, or three with commas between them"),
    }
}

pub fn is_onnx(model: &Path) -> bool {
    model
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// The file for each input of `model`, where `given` names one.
pub fn files(model: &Onnx, given: &[String]) -> Result<Vec<Option<PathBuf>>> {
    let ports = model.inputs();
    let mut files = vec![None; ports.len()];
    for text in given {
        let named = |(place, port): (usize, &Port)| {
            Some((place, text.strip_prefix(&port.name)?.strip_prefix('=')?))
        };
        let is_file = !text.contains('=') || Path::new(text).exists();
        let alone = (ports.len() == 1 && is_file).then_some((0, text.as_str()));
        let (place, file) = ports
            .iter()
            .enumerate()
            .find_map(named)
            .or(alone)
            .with_context(|| {
                let ports: Vec<String> = ports.iter().map(Port::to_string).collect();
                format!(
                    "{text} names no input; write NAME=FILE for {}",
                    ports.join(", ")
                )
            })?;
        let earlier = files[place].replace(PathBuf::from(file));
        ensure!(
            earlier.is_none(),
            "the input {} is given twice",
            ports[place].name
        );
    }
    Ok(files)
}

fn missing(port: &Port) -> anyhow::Error {
    anyhow!(
        "the model needs the input {port}; give --input {}=FILE",
        port.name
    )
}

impl OnnxArgs {
    /// Fails if any of these flags is given for a model that is no ONNX file.
    pub fn refuse(&self) -> Result<()> {
        ensure!(
            self.inputs.is_empty() && self.accuracy.is_empty() && self.mean.is_none(),
            "only an .onnx model takes --input, --accuracy, --mean and --std; leave them out"
        );
        Ok(())
    }

    pub fn open(&self, path: &Path) -> Result<Onnx> {
        let wishes = self.accuracy.iter();
        Ok(wishes.fold(Onnx::open(path)?, |model, (module, accuracy)| {
            model.with_accuracy(module, *accuracy)
        }))
    }

    /// Every input of the `model` at `path`, from its [`files`].
    pub fn read(
        &self,
        path: &Path,
        model: &Onnx,
        files: &[Option<PathBuf>],
        images: Images,
    ) -> Result<Vec<Array>> {
        let read = |(port, file): (&Port, &Option<PathBuf>)| {
            self.read_one(
                path,
                port,
                file.as_ref().ok_or_else(|| missing(port))?,
                images,
            )
        };
        model.inputs().iter().zip(files).map(read).collect()
    }

    /// The graph for the shapes of the inputs that are given. The others must have fixed shapes.
    pub fn import(&self, path: &Path, model: &Onnx, size: Option<usize>) -> Result<Program> {
        let images = Images {
            read: ReadArgs::default(),
            size,
        };
        let shape = |(port, file): (&Port, Option<PathBuf>)| match file {
            Some(file) => Ok(self.read_one(path, port, &file, images)?.dims().to_vec()),
            None => {
                ensure!(
                    size.is_none(),
                    "--size resizes an image; give one with --input"
                );
                let fixed = port
                    .dims
                    .as_ref()
                    .and_then(|dims| dims.iter().map(Dim::fixed).collect());
                fixed.ok_or_else(|| missing(port))
            }
        };
        let shapes = model
            .inputs()
            .iter()
            .zip(files(model, &self.inputs)?)
            .map(shape);
        Ok(model.import(&shapes.collect::<Result<Vec<_>>>()?, Stages::Skip)?)
    }

    fn read_one(&self, model: &Path, port: &Port, file: &Path, images: Images) -> Result<Array> {
        let extension = file.extension().unwrap_or_default();
        if !extension.eq_ignore_ascii_case("npy") {
            return self.pixels(model, port, &images.read.open(file)?, images.size);
        }
        let failure = || format!("cannot read {}", file.display());
        Array::from_npy(&std::fs::read(file).with_context(failure)?).with_context(failure)
    }

    /// `image` as `[1, 3, height, width]`.
    fn pixels(
        &self,
        model: &Path,
        port: &Port,
        image: &Image,
        size: Option<usize>,
    ) -> Result<Array> {
        let sizes: Vec<Option<usize>> = port.dims.iter().flatten().map(Dim::fixed).collect();
        let (Kind::Float, &[None | Some(1), None | Some(3), height, width]) =
            (port.kind, &sizes[..])
        else {
            bail!(
                "an image gives floats of [1, 3, height, width], which the input {port} is not; give a .npy file"
            );
        };
        let mut preprocessor = match self.mean.zip(self.std) {
            Some((mean, deviation)) => {
                ensure!(!deviation.contains(&0.0), "--std must not be zero");
                let fixed = height
                    .zip(width)
                    .map(|(height, width)| Resize::Exact(Grid { height, width }));
                Preprocessor::new(
                    fixed.unwrap_or(Resize::None),
                    Interpolation::Bilinear,
                    mean,
                    deviation,
                )
            }
            None => beside(model)
                .context("cannot tell how to prepare the image without --mean and --std")?,
        };
        if let Some(side) = size {
            preprocessor = preprocessor.with_size(side);
        }
        let pixels = preprocessor.apply(image)?;
        let values = pixels.matrix().values();
        let planes = (0..3).flat_map(|channel| values[channel..].iter().step_by(3).copied());
        Ok(Array::floats(
            &[1, 3, pixels.grid().height, pixels.grid().width],
            planes.collect(),
        )?)
    }
}

/// What the files in the folder of `model` describe.
fn beside(model: &Path) -> Result<Preprocessor> {
    let files = Pretrained::open(std::path::absolute(model)?.with_file_name(""))?;
    if files.file("config.json")?.is_some() {
        return Ok(files.preprocessor()?);
    }
    Ok(Preprocessor::read(
        &files.files().preprocessor_config()?,
        "",
    )?)
}
