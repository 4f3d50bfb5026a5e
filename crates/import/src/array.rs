//! Arrays on the host: a model's inputs and outputs, and all that the importer folds.

use std::fmt;
use std::sync::Arc;

use anyhow::ensure;
use lensing_model::Error;

use crate::view::{View, count};

/// Bounds what a file can make the importer allocate. SAM's attention scores, which are never stored, take a fifth.
const MAX_ELEMENTS: usize = 1 << 30;
const MAX_AXIS: usize = 1 << 26;
const MAX_RANK: usize = 16;

/// What an array's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Zero or one.
    Bool,
    /// Whole numbers of any width. Those that depend on an input are exact up to 2²⁴.
    Int,
    /// Floats of any width, held as fp32.
    Float,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "booleans",
            Self::Int => "integers",
            Self::Float => "floats",
        })
    }
}

#[derive(Clone)]
enum Data {
    Floats(Arc<Vec<f32>>),
    Ints(Arc<Vec<i64>>),
}

/// An array of any rank. Clones share its values.
#[derive(Clone)]
pub struct Array {
    kind: Kind,
    data: Data,
    pub(crate) view: View,
}

/// The number of elements in an array of `dims`, unless that is beyond the limits.
pub(crate) fn checked_count(dims: &[usize]) -> anyhow::Result<usize> {
    ensure!(
        dims.len() <= MAX_RANK,
        "a tensor has {} axes, and the limit is {MAX_RANK}",
        dims.len()
    );
    let bound = dims
        .iter()
        .fold(1, |bound: usize, &size| bound.saturating_mul(size.max(1)));
    ensure!(
        bound <= MAX_ELEMENTS && dims.iter().all(|&size| size <= MAX_AXIS),
        "a tensor of {dims:?} is beyond the limits of 2^30 elements, and 2^26 along an axis"
    );
    Ok(count(dims))
}

impl Array {
    /// Row-major `values` as an array of `dims`.
    pub fn floats(dims: &[usize], values: Vec<f32>) -> Result<Self, Error> {
        check_filled(dims, values.len())?;
        Ok(Self::of_floats(dims, values))
    }

    /// The same for whole numbers.
    pub fn ints(dims: &[usize], values: Vec<i64>) -> Result<Self, Error> {
        check_filled(dims, values.len())?;
        Ok(Self::of_ints(Kind::Int, dims, values))
    }

    /// The same for booleans.
    pub fn bools(dims: &[usize], values: Vec<bool>) -> Result<Self, Error> {
        check_filled(dims, values.len())?;
        let values = values.into_iter().map(i64::from).collect();
        Ok(Self::of_ints(Kind::Bool, dims, values))
    }

    pub(crate) fn of_floats(dims: &[usize], values: Vec<f32>) -> Self {
        Self {
            kind: Kind::Float,
            data: Data::Floats(Arc::new(values)),
            view: View::contiguous(dims),
        }
    }

    pub(crate) fn of_ints(kind: Kind, dims: &[usize], values: Vec<i64>) -> Self {
        Self {
            kind,
            data: Data::Ints(Arc::new(values)),
            view: View::contiguous(dims),
        }
    }

    /// `value` in every place.
    pub(crate) fn filled(dims: &[usize], value: f32) -> Self {
        Self::of_floats(&[], vec![value]).broadcast(dims)
    }

    /// The length of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.view.dims
    }

    /// What its elements are.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Its elements in row-major order, as floats.
    pub fn to_floats(&self) -> Vec<f32> {
        match &self.data {
            Data::Floats(values) => self.view.offsets.gather(values),
            Data::Ints(_) => self.to_ints().into_iter().map(|x| x as f32).collect(),
        }
    }

    /// Its elements in row-major order, rounded towards zero.
    pub fn to_ints(&self) -> Vec<i64> {
        match &self.data {
            Data::Floats(_) => self.to_floats().into_iter().map(|x| x as i64).collect(),
            Data::Ints(values) => self.view.offsets.gather(values),
        }
    }

    /// Its elements in row-major order, as little-endian fp32, as 64-bit integers, or as a byte for each boolean.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self.kind {
            Kind::Float => self
                .to_floats()
                .into_iter()
                .flat_map(f32::to_le_bytes)
                .collect(),
            Kind::Int => self
                .to_ints()
                .into_iter()
                .flat_map(i64::to_le_bytes)
                .collect(),
            Kind::Bool => self
                .to_ints()
                .into_iter()
                .map(|truth| truth as u8)
                .collect(),
        }
    }

    /// Another view of the same storage.
    pub(crate) fn viewed(&self, view: View) -> Self {
        Self {
            view,
            ..self.clone()
        }
    }

    pub(crate) fn broadcast(&self, dims: &[usize]) -> Self {
        self.viewed(self.view.broadcast(dims))
    }

    pub(crate) fn compact(&self) -> Self {
        self.viewed(self.view.compact())
    }

    /// Its one value, if it only repeats that.
    pub(crate) fn scalar(&self) -> Option<f32> {
        (self.view.count() > 0 && self.view.offsets.is_uniform())
            .then(|| self.compact().to_floats()[0])
    }

    /// With ONNX's conversions.
    pub(crate) fn cast(&self, kind: Kind) -> Self {
        let once = self.compact();
        let cast = match kind {
            _ if kind == self.kind => return self.clone(),
            Kind::Float => Self::of_floats(once.dims(), once.to_floats()),
            Kind::Int => Self::of_ints(kind, once.dims(), once.to_ints()),
            Kind::Bool => {
                let truths = once.to_floats().into_iter().map(|x| i64::from(x != 0.0));
                Self::of_ints(kind, once.dims(), truths.collect())
            }
        };
        cast.broadcast(self.dims())
    }
}

fn check_filled(dims: &[usize], values: usize) -> Result<(), Error> {
    match checked_count(dims).map_err(Error::input)? {
        count if count == values => Ok(()),
        _ => Err(Error::input(format!(
            "{values} values do not fill {dims:?}"
        ))),
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {:?}", self.kind, self.dims())
    }
}
