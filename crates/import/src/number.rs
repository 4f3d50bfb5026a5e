//! The number formats that ONNX and NumPy files share.

use anyhow::{Result, ensure};
use half::{bf16, f16};

use crate::array::{Array, Kind, checked_count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    F16,
    Bf16,
    F32,
    F64,
    /// With its bytes.
    Signed(usize),
    Unsigned(usize),
    Bool,
}

impl Number {
    pub fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::Signed(_) | Self::Unsigned(_) => Kind::Int,
            _ => Kind::Float,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
        }
    }

    /// Little-endian `bytes` as an array of `dims`.
    pub fn decode(self, dims: &[usize], bytes: &[u8]) -> Result<Array> {
        let wanted = checked_count(dims)? * self.bytes();
        ensure!(
            bytes.len() == wanted,
            "it has {} bytes where {dims:?} needs {wanted}",
            bytes.len()
        );
        fn each<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().copied().map(value).collect()
        }
        let floats = match self {
            Self::F16 => each(bytes, |x| f16::from_le_bytes(x).to_f32()),
            Self::Bf16 => each(bytes, |x| bf16::from_le_bytes(x).to_f32()),
            Self::F32 => each(bytes, f32::from_le_bytes),
            Self::F64 => each(bytes, |x| f64::from_le_bytes(x) as f32),
            _ => {
                let values = bytes.chunks(self.bytes()).map(|x| self.whole(x));
                return Ok(Array::of_ints(self.kind(), dims, values.collect()));
            }
        };
        Ok(Array::of_floats(dims, floats))
    }

    fn whole(self, bytes: &[u8]) -> i64 {
        let mut wide = [0; 8];
        wide[..bytes.len()].copy_from_slice(bytes);
        let unused = 64 - 8 * bytes.len();
        match self {
            Self::Bool => i64::from(bytes[0] != 0),
            Self::Signed(_) => i64::from_le_bytes(wide) << unused >> unused,
            _ => i64::try_from(u64::from_le_bytes(wide)).unwrap_or(i64::MAX),
        }
    }
}
