//! Turns an ONNX model into the graph that a careful porter would write.
//!
//! | Step | Module | What it does |
//! |---|---|---|
//! | Read | `onnx` | The file and its external data, into nodes and arrays |
//! | Translate | `translate` | Each operator into the few ops of `ir`, which folds what depends on no input |
//! | Recognise | `passes` | Activations, norms, attention, RoPE, biases and BatchNorm; then the accuracy of each op |
//! | Lower | `lower` | Tensors of any rank into views of matrices, and ops into the graph's |
//!
//! Users reach all this through `lensing::onnx`.

#![forbid(unsafe_code)]

mod array;
mod fold;
mod ir;
mod lower;
mod npy;
mod number;
mod onnx;
mod passes;
mod program;
mod translate;
mod view;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lensing_graph::{Accuracy, Stages};
use lensing_model::{Error, Result};

pub use self::array::{Array, Kind};
pub use self::onnx::{Dim, Port};
pub use self::program::Program;
pub use self::translate::operators;

/// A protocol buffer cannot be longer. Larger models keep their weights in external data.
const MAX_FILE_BYTES: u64 = 1 << 31;

/// An ONNX model with its weights. Clones share those.
#[derive(Clone)]
#[must_use]
pub struct Onnx {
    file: Arc<onnx::File>,
    name: String,
    wishes: Vec<(String, Accuracy)>,
}

/// One line, whatever the names in a file hold.
fn model_error(doing: String, cause: anyhow::Error) -> Error {
    Error::model(format!("{doing}: {cause:#}").replace(char::is_control, "\u{fffd}"))
}

impl Onnx {
    /// Reads a model, and any external data in its folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let file = std::fs::metadata(path)?;
            anyhow::ensure!(file.is_file(), "it is no regular file");
            anyhow::ensure!(
                file.len() <= MAX_FILE_BYTES,
                "an ONNX file has 2 GiB at most"
            );
            onnx::read(std::fs::read(path)?, Some(path))
        };
        Self::new(path.display().to_string(), read())
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::new("the model".into(), onnx::read(bytes, None))
    }

    fn new(name: String, file: anyhow::Result<onnx::File>) -> Result<Self> {
        let file = file.map_err(|cause| model_error(format!("cannot read {name}"), cause))?;
        Ok(Self {
            file: Arc::new(file),
            name,
            wishes: Vec::new(),
        })
    }

    /// Has messages call it `name`, and not by its file.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Runs `module`, such as `decoder.layers.0`, and all in it at `accuracy`. The innermost request counts.
    pub fn with_accuracy(mut self, module: impl Into<String>, accuracy: Accuracy) -> Self {
        self.wishes.push((module.into(), accuracy));
        self
    }

    /// Its inputs, in the order in which a run takes them.
    pub fn inputs(&self) -> &[Port] {
        &self.file.inputs
    }

    /// The names of its outputs, in the order in which a run gives them.
    pub fn outputs(&self) -> &[String] {
        &self.file.body.outputs
    }

    /// The tensors that it stores, with their names.
    pub fn tensors(&self) -> &[(String, Array)] {
        &self.file.body.initializers
    }

    /// The files that hold its external data.
    pub fn external_files(&self) -> &[PathBuf] {
        &self.file.external
    }

    /// Builds the graph for inputs of these `shapes`. With [`Stages::Keep`], the result of each module is a stage.
    ///
    /// Fails with one list of all operators that it cannot take, each with its modules.
    pub fn import(&self, shapes: &[Vec<usize>], stages: Stages) -> Result<Program> {
        self.check_shapes(shapes)?;
        let failure = |cause| model_error(format!("cannot import {}", self.name), cause);
        let net = translate::translate(&self.file, shapes)
            .and_then(passes::run)
            .map_err(failure)?;
        let accuracies = passes::accuracy::choose(&net, &self.wishes).map_err(Error::input)?;
        let mut program = lower::lower(&net, &accuracies, stages).map_err(failure)?;
        let names = self.inputs().iter().map(|port| port.name.clone());
        program.inputs = names.zip(shapes.to_vec()).collect();
        Ok(program)
    }

    /// [`Onnx::import`] for these `inputs`, whose kinds are checked too.
    pub fn import_for(&self, inputs: &[Array], stages: Stages) -> Result<Program> {
        self.check_kinds(inputs)?;
        self.import(
            &Vec::from_iter(inputs.iter().map(|x| x.dims().to_vec())),
            stages,
        )
    }

    /// Fails unless each of `inputs` holds the kind of elements that the model takes there.
    pub fn check_kinds(&self, inputs: &[Array]) -> Result<()> {
        let mut pairs = self.inputs().iter().zip(inputs);
        match pairs.find(|(port, array)| port.kind != array.kind()) {
            Some((port, array)) => Err(Error::input(format!(
                "the input {port} is given {}",
                array.kind()
            ))),
            None => Ok(()),
        }
    }

    fn check_shapes(&self, shapes: &[Vec<usize>]) -> Result<()> {
        if shapes.len() != self.inputs().len() {
            let ports: Vec<String> = self.inputs().iter().map(Port::to_string).collect();
            let problem = format!(
                "the model is given {} inputs, and takes {}",
                shapes.len(),
                ports.join(", ")
            );
            return Err(Error::input(problem));
        }
        let mut free = HashMap::new();
        for (port, shape) in self.inputs().iter().zip(shapes) {
            let refusal = |cause: &dyn fmt::Display| {
                Error::input(format!("the input {port} is given {shape:?}{cause}"))
            };
            array::checked_count(shape).map_err(|cause| refusal(&format!(": {cause}")))?;
            let Some(dims) = &port.dims else { continue };
            if dims.len() != shape.len() {
                return Err(refusal(&""));
            }
            for (dim, &size) in dims.iter().zip(shape) {
                match dim {
                    Dim::Fixed(fixed) if *fixed != size => {
                        return Err(refusal(
                            &"; export the model for that shape, or with free dimensions",
                        ));
                    }
                    Dim::Free(name)
                        if !name.is_empty() && *free.entry(name).or_insert(size) != size =>
                    {
                        return Err(refusal(&format!(
                            ", but {name} is {} elsewhere",
                            free[name]
                        )));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Onnx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Onnx({:?})", self.name)
    }
}
