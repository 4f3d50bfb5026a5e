//! Why a model cannot be loaded, or a question answered.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to load or run LocateAnything.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The question or the image cannot be used as it is.
    #[error("{0}")]
    Input(String),
    /// The weights, the config and the tokenizer do not make a working model.
    #[error("{0}")]
    Model(String),
    /// Reading a config, or building or running a graph, failed.
    #[error(transparent)]
    Graph(#[from] lensing_graph::Error),
}
