//! The library's one error type.

use std::fmt;

/// A result with this library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, whose message is one line that names the cause and, where there is one, the remedy.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An image, a prompt or a setting.
    Input,
    /// Finding, fetching or reading a model, or building its graph.
    Model,
    /// Opening a device, or running on it.
    Device,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into() }
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

impl From<lensing_imaging::ImageError> for Error {
    fn from(error: lensing_imaging::ImageError) -> Self {
        Self::new(ErrorKind::Input, error)
    }
}

impl From<lensing_graph::Error> for Error {
    fn from(error: lensing_graph::Error) -> Self {
        match error {
            lensing_graph::Error::Backend(cause) => Self::new(ErrorKind::Device, cause),
            lensing_graph::Error::Run(_) => Self::new(ErrorKind::Input, error),
            _ => Self::new(ErrorKind::Model, error),
        }
    }
}

#[doc(hidden)]
impl From<lensing_model_sam3::Error> for Error {
    fn from(error: lensing_model_sam3::Error) -> Self {
        match error {
            lensing_model_sam3::Error::Graph(error) => error.into(),
            lensing_model_sam3::Error::Prompt(_) => Self::new(ErrorKind::Input, error),
            _ => Self::new(ErrorKind::Model, error),
        }
    }
}

#[doc(hidden)]
impl From<lensing_model_locate::Error> for Error {
    fn from(error: lensing_model_locate::Error) -> Self {
        match error {
            lensing_model_locate::Error::Graph(error) => error.into(),
            lensing_model_locate::Error::Input(_) => Self::new(ErrorKind::Input, error),
            lensing_model_locate::Error::Model(_) => Self::new(ErrorKind::Model, error),
        }
    }
}
