//! A model's view of its checkpoint: constants fetched by path and expected shape.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Checkpoint, Constant, Error, Result, Shape};

type Generator = fn(name: &str, dims: &[usize]) -> Vec<f32>;

enum Source {
    Stored(Checkpoint),
    Generated(Generator),
}

/// A tensor's name, its expected size, and the name of the rearrangement if there is one.
type Key = (String, Vec<usize>, &'static str);

struct Shared {
    source: Source,
    /// Asking again gives the same constant, so graphs built at different times share a device's copy.
    fetched: Mutex<HashMap<Key, Constant>>,
}

/// The tensors of a checkpoint below some path, such as `encoder.layers.3`.
#[derive(Clone)]
pub struct Weights {
    shared: Arc<Shared>,
    path: String,
}

impl Weights {
    /// All tensors of `checkpoint`.
    pub fn new(checkpoint: Checkpoint) -> Self {
        Self::from_source(Source::Stored(checkpoint))
    }

    /// Tensors of any name and size, whose row-major values `generate` makes.
    pub fn generated(generate: fn(name: &str, dims: &[usize]) -> Vec<f32>) -> Self {
        Self::from_source(Source::Generated(generate))
    }

    fn from_source(source: Source) -> Self {
        Self { shared: Arc::new(Shared { source, fetched: Mutex::default() }), path: String::new() }
    }

    /// The tensors below `name`.
    #[must_use]
    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        let path = if self.path.is_empty() { name.to_string() } else { format!("{}.{name}", self.path) };
        Self { shared: self.shared.clone(), path }
    }

    /// The dotted path from the checkpoint's root.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The tensor `name`, which must be of `dims`. Its first axis gives the rows, but a vector is one row.
    pub fn get(&self, name: &str, dims: &[usize]) -> Result<Constant> {
        let shape = match dims {
            [rows, rest @ ..] if !rest.is_empty() => Shape::new(*rows, rest.iter().product()),
            _ => Shape::new(1, dims.iter().product()),
        };
        self.rearranged(name, dims, "", shape, |values| values)
    }

    /// The tensor `name`, which must be of `dims`, as `rearrange` turns it into `shape`.
    ///
    /// `form` tells this rearrangement from others of the same tensor.
    pub fn rearranged(
        &self,
        name: &str,
        dims: &[usize],
        form: &'static str,
        shape: Shape,
        rearrange: impl Fn(Vec<f32>) -> Vec<f32> + Send + Sync + 'static,
    ) -> Result<Constant> {
        let key = (self.at(name).path, dims.to_vec(), form);
        let mut fetched = self.shared.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(constant) = fetched.get(&key) {
            return Ok(constant.clone());
        }
        let (name, dims, _) = key.clone();
        let constant = match &self.shared.source {
            &Source::Generated(generate) => {
                Constant::lazy(name.clone(), shape, move || rearrange(generate(&name, &dims)))
            }
            Source::Stored(checkpoint) => {
                let stored = checkpoint.get(&name).ok_or_else(|| Error::MissingTensor { name: name.clone() })?.clone();
                if stored.dims() != dims || !stored.is_float() {
                    let (found, expected) = (stored.to_string(), format!("floats of {dims:?}"));
                    return Err(Error::MisshapenTensor { name, found, expected });
                }
                Constant::lazy(name, shape, move || rearrange(stored.values()))
            }
        };
        fetched.insert(key, constant.clone());
        Ok(constant)
    }
}
