//! Why a graph could not be captured or run.

use crate::passes::hazards::Violation;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Device(#[from] lensing_runtime::Error),
    #[error(transparent)]
    Graph(#[from] lensing_graph::Error),
    #[error("cannot place {what}: {cause}")]
    Memory {
        what: String,
        cause: lensing_runtime::Error,
    },
    #[error("in {layer}: {problem}")]
    Unsupported { layer: String, problem: String },
    #[error("lensing made an unsound schedule, which is a bug in it: {0}")]
    Unsound(#[from] Violation),
    #[error("the state {0} is read before any run has stored it")]
    EmptyState(String),
    #[error(
        "in {layer}: attention's logits are beyond the range of its kernel, about ±10,000; \
         build that layer with Accuracy::Fp32, or run on the cpu"
    )]
    Logits { layer: String },
    #[error(
        "{device} gives wrong results in {kernel}; run `lensing reset`, and if that does not help `lensing selftest`"
    )]
    Miscomputes {
        device: String,
        kernel: &'static str,
    },
    #[error("a kernel wrote past the end of {0}")]
    Overrun(String),
}

impl From<Error> for lensing_graph::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Graph(error) => error,
            // The device is as sound as before, so nobody should reopen it.
            Error::Logits { .. } => Self::Run(error.to_string()),
            _ => Self::Backend(error.into()),
        }
    }
}
