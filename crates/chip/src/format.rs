//! Number formats. A tile's four faces are row-major in memory, and so is each face.

/// Rows, and columns, of a tile.
pub const TILE_SIDE: usize = 32;
/// Rows, and columns, of a face: a quarter of a tile.
pub const FACE_SIDE: usize = 16;
/// Values in a tile.
pub const TILE_VALUES: usize = TILE_SIDE * TILE_SIDE;
/// Consecutive bfp8_b values that share an exponent: one row of a face.
pub const BFP8_GROUP: usize = 16;

/// A number format, with the code that configuration fields know it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// IEEE single precision.
    Fp32 = 0,
    /// The top 19 bits of fp32: what SrcA and SrcB can hold.
    Tf32 = 4,
    /// The top 16 bits of fp32.
    Bf16 = 5,
    /// bfp8_b: a sign and seven bits of magnitude, under a shared eight-bit exponent.
    Bfp8 = 6,
}

impl Format {
    /// The format with this code.
    #[inline]
    pub const fn from_code(code: u32) -> Option<Self> {
        match code {
            0 => Some(Self::Fp32),
            4 => Some(Self::Tf32),
            5 => Some(Self::Bf16),
            6 => Some(Self::Bfp8),
            _ => None,
        }
    }

    /// Bytes of one value in L1, without its shared exponent.
    #[inline]
    pub const fn value_bytes(self) -> usize {
        match self {
            Self::Fp32 | Self::Tf32 => 4,
            Self::Bf16 => 2,
            Self::Bfp8 => 1,
        }
    }

    /// Bytes of one tile in L1. A bfp8_b tile starts with its exponents.
    pub const fn tile_bytes(self) -> usize {
        let exponents = match self {
            Self::Bfp8 => TILE_VALUES / BFP8_GROUP,
            _ => 0,
        };
        exponents + TILE_VALUES * self.value_bytes()
    }
}

/// The nearest bf16, ties to even. NaN stays NaN.
#[inline]
pub const fn bf16_from_f32(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() {
        (bits >> 16) as u16 | 0x40
    } else {
        ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16) as u16
    }
}

/// The value of a bf16.
#[inline]
pub const fn bf16_to_f32(bits: u16) -> f32 {
    f32::from_bits((bits as u32) << 16)
}

/// What an unpacker leaves of an fp32 value in SrcA or SrcB: it truncates.
#[inline]
pub const fn tf32_from_f32(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0xFFFF_E000)
}

/// The shared exponent and the bytes nearest to a group of finite values, ties to even.
#[inline(always)]
pub fn bfp8_from_f32(values: &[f32; BFP8_GROUP]) -> (u8, [u8; BFP8_GROUP]) {
    let largest = values
        .iter()
        .map(|value| value.to_bits() & 0x7FFF_FFFF)
        .max()
        .unwrap_or(0);
    // Seven bits that round up to 128 need the next exponent.
    let exponent = ((largest + 0x1_0000) >> 23).min(254);
    // Below this the unpacker's normalisation would wrap the exponent of a small magnitude.
    if exponent < 7 {
        return (0, [0; BFP8_GROUP]);
    }
    let per_unit = f32::from_bits((260 - exponent) << 23);
    let mut bytes = [0; BFP8_GROUP];
    for (byte, &value) in bytes.iter_mut().zip(values) {
        // Adding 2²³ leaves the nearest whole number in the low bits, without a call that would stop vectorisation.
        let magnitude = ((value.abs() * per_unit).min(127.0) + (1 << 23) as f32).to_bits() as u8;
        // A negative zero would unpack as minus infinity.
        *byte = magnitude | u8::from((value < 0.0) & (magnitude != 0)) << 7;
    }
    (exponent as u8, bytes)
}

/// What an unpacker makes of a bfp8_b byte: its magnitude times 2^(exponent - 133), as far as bf16 reaches.
#[inline]
pub fn bfp8_to_f32(exponent: u8, byte: u8) -> f32 {
    let sign = u32::from(byte & 0x80) << 24;
    let magnitude = byte & 0x7F;
    let scaled = f32::from(magnitude)
        .to_bits()
        .wrapping_add(u32::from(exponent).wrapping_sub(133) << 23);
    let of_zero = if sign == 0 {
        0
    } else {
        f32::NEG_INFINITY.to_bits()
    };
    f32::from_bits(if magnitude == 0 {
        of_zero
    } else {
        sign | scaled & 0x7FFF_FFFF
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bf16_rounds_to_even() {
        let rounded = [0x3F80_8000, 0x3F81_8000, 0x3F80_8001, 0x7F80_0001]
            .map(|x| bf16_from_f32(f32::from_bits(x)));
        assert_eq!(rounded, [0x3F80, 0x3F82, 0x3F81, 0x7FC0]);
    }

    #[test]
    fn bfp8_is_within_half_a_unit() {
        for scale in [1e-30, 0.013, 1.0, 1.999, 3e30] {
            let values = std::array::from_fn(|i| scale * (1.0 - i as f32 * 0.125_01));
            let (exponent, bytes) = bfp8_from_f32(&values);
            let unit = 2f32.powi(i32::from(exponent) - 133);
            assert!(unit < scale / 63.0);
            for (value, byte) in values.into_iter().zip(bytes) {
                assert!(
                    (bfp8_to_f32(exponent, byte) - value).abs() <= unit / 2.0,
                    "{value}"
                );
            }
        }
    }
}
