//! What can go wrong between a checkpoint and a result.

use std::path::PathBuf;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to load weights, to build a graph or to run it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op was given operands that do not fit.
    #[error("in {layer}: {problem}")]
    Shape {
        /// The scope in which the op was built.
        layer: String,
        /// The op, and the shapes that it was given.
        problem: String,
    },
    /// A run was given inputs, or asked for outputs, that its graph does not have.
    #[error("{0}")]
    Run(String),
    /// A weights file could not be read.
    #[error("cannot read the weights in {}: {problem}", path.display())]
    Checkpoint {
        /// The file.
        path: PathBuf,
        /// The cause, and the remedy where there is one.
        problem: String,
    },
    /// The checkpoint lacks a tensor that the model needs.
    #[error("the weights have no tensor {name}; use a complete checkpoint of this model")]
    MissingTensor {
        /// The tensor's full name.
        name: String,
    },
    /// The checkpoint holds a tensor in a form that the model cannot use.
    #[error("the tensor {name} is {found} where the model needs {expected}; use the config.json of these weights")]
    MisshapenTensor {
        /// The tensor's full name.
        name: String,
        /// What the checkpoint holds.
        found: String,
        /// What the model asked for.
        expected: String,
    },
    /// The checkpoint and the model disagree, as [`Weights::check`](crate::Weights::check) found.
    #[error("the weights do not fit the model: {}; use the config.json of these weights", lists(.missing, .misshapen, .unused))]
    #[non_exhaustive]
    Mismatch {
        /// The tensors that the model needs and the checkpoint lacks.
        missing: Vec<String>,
        /// Those that it holds in another form, each with both forms.
        misshapen: Vec<String>,
        /// Those that the model never asked for.
        unused: Vec<String>,
    },
    /// A config cannot be read, or asks for something that is not implemented.
    #[error("cannot use {}: {problem}", path.display())]
    Config {
        /// The file.
        path: PathBuf,
        /// The field, and what is wrong with it.
        problem: String,
    },
    /// A device could not capture or run a graph.
    #[error(transparent)]
    Backend(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps a backend's own error, or its message.
    #[doc(hidden)]
    pub fn backend(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Backend(error.into())
    }
}

fn lists(missing: &[String], misshapen: &[String], unused: &[String]) -> String {
    // More than this is another model's checkpoint, and the rest would tell nothing.
    const MOST_NAMES: usize = 50;
    let list = |(kind, names): (&str, &[String])| {
        let shown = &names[..names.len().min(MOST_NAMES)];
        let more = if shown.len() < names.len() { ", …" } else { "" };
        (!names.is_empty()).then(|| format!("{} {kind} ({}{more})", names.len(), shown.join(", ")))
    };
    let kinds = [("missing", missing), ("misshapen", misshapen), ("unused", unused)];
    kinds.into_iter().filter_map(list).collect::<Vec<_>>().join("; ")
}
