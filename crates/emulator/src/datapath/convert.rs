//! The conversions of the unpackers and the packer.

use std::ops::Range;

use lensing_blackhole::format::{FACE_SIDE, Format, bfp8_to_f32};

use super::{BF16_BITS, Bank, DST_ROWS, Dst, EXPONENT, QUIET_NAN, Row, SIGN, flush_denormal};

const TF32_BITS: u32 = 0xFFFF_E000;

/// Whole rows, from L1 to a Src bank or to Dst.
#[derive(Clone, Copy)]
pub struct Unpack {
    /// Where the values start.
    pub values: u32,
    /// Where their shared exponents start; `values` for a format that has none.
    pub exponents: u32,
    pub from: Format,
    pub to: Format,
    /// `None` is Dst.
    pub bank: Option<Bank>,
    pub row: u16,
    pub rows: u16,
    pub transpose_faces: bool,
}

impl Unpack {
    /// The bytes of L1 that it reads.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        self.exponents as usize..self.values as usize + usize::from(self.rows) * 16 * self.from.value_bytes()
    }

    #[inline(always)]
    pub(super) fn run(&self, span: &[u8], rows: &mut [Row]) {
        let (exponents, values) = span.split_at((self.values - self.exponents) as usize);
        match self.from {
            Format::Bf16 => {
                for (to, from) in rows.as_flattened_mut().iter_mut().zip(values.as_chunks().0) {
                    *to = u32::from(u16::from_le_bytes(*from)) << 16;
                }
            }
            Format::Bfp8 => {
                for ((row, bytes), &exponent) in rows.iter_mut().zip(values.as_chunks::<16>().0).zip(exponents) {
                    let mut converted = [0; 16];
                    for (to, byte) in converted.iter_mut().zip(*bytes) {
                        *to = bfp8_to_f32(exponent, byte).to_bits();
                    }
                    *row = converted;
                }
            }
            Format::Fp32 | Format::Tf32 => {
                let narrow = self.to == Format::Bf16;
                let kept = if self.bank.is_some() { TF32_BITS } else { u32::MAX };
                for (to, from) in rows.as_flattened_mut().iter_mut().zip(values.as_chunks().0) {
                    let value = u32::from_le_bytes(*from);
                    *to = if narrow { flush_denormal(value) & BF16_BITS } else { value & kept };
                }
            }
        }
        if self.transpose_faces {
            for face in rows.as_chunks_mut::<FACE_SIDE>().0 {
                let original = *face;
                for (r, row) in face.iter_mut().enumerate() {
                    for (value, column) in row.iter_mut().zip(&original) {
                        *value = column[r];
                    }
                }
            }
        }
    }
}

/// What the packer does to negative and to small or large values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relu {
    Off,
    /// Zero in place of negative values, and of those up to the threshold.
    Above,
    /// Zero in place of negative values, and the threshold in place of larger ones.
    Capped,
}

/// Up to four rows, from Dst to L1.
#[derive(Clone, Copy)]
pub struct Pack {
    pub address: u32,
    pub row: u16,
    /// A bit for each of the four rows from `row`.
    pub row_mask: u8,
    /// A bit for each column. The others pack as zero.
    pub column_mask: u16,
    pub to_bf16: bool,
    pub accumulate: bool,
    pub relu: Relu,
    /// As a bf16.
    pub relu_threshold: u16,
}

impl Pack {
    /// The bytes of L1 that it writes.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        let start = self.address as usize;
        start..start + self.row_mask.count_ones() as usize * if self.to_bf16 { 32 } else { 64 }
    }

    #[inline(always)]
    pub(super) fn run(&self, dst: &Dst, span: &mut [u8]) {
        let (mut rows, mut count) = ([[0; 16]; 4], 0);
        for offset in 0..4 {
            rows[count] = *dst.read((usize::from(self.row) + offset) % DST_ROWS);
            count += usize::from(self.row_mask >> offset & 1);
        }
        let values = rows.as_flattened_mut();
        self.convert(values);
        if self.to_bf16 {
            for (bytes, &value) in span.as_chunks_mut().0.iter_mut().zip(&*values) {
                let old = u32::from(u16::from_le_bytes(*bytes)) << 16;
                *bytes = ((if self.accumulate { add_bf16(old, value) } else { value } >> 16) as u16).to_le_bytes();
            }
        } else {
            for (bytes, &value) in span.as_chunks_mut().0.iter_mut().zip(&*values) {
                *bytes =
                    if self.accumulate { add_fp32(u32::from_le_bytes(*bytes), value) } else { value }.to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn convert(&self, values: &mut [u32]) {
        if self.to_bf16 {
            for value in &mut *values {
                // NaN becomes infinity, and ties go away from zero.
                let magnitude = ((*value & !SIGN).min(EXPONENT) + 0x8000) & BF16_BITS;
                *value = if magnitude & EXPONENT == 0 { 0 } else { *value & SIGN | magnitude };
            }
        }
        if self.relu != Relu::Off {
            let threshold = i32::from(self.relu_threshold) << 16;
            for value in &mut *values {
                let positive = (*value as i32).max(0);
                *value = match self.relu {
                    Relu::Capped if positive & TF32_BITS as i32 > threshold => threshold,
                    Relu::Above if positive <= threshold => 0,
                    _ => positive,
                } as u32;
            }
        }
        if self.column_mask != u16::MAX {
            for (place, value) in values.iter_mut().enumerate() {
                *value *= u32::from(self.column_mask >> (place % 16) & 1);
            }
        }
    }
}

#[inline(always)]
fn add_fp32(old: u32, new: u32) -> u32 {
    let sum = f32::from_bits(flush_denormal(old)) + f32::from_bits(flush_denormal(new));
    if sum.is_nan() { QUIET_NAN } else { flush_denormal(sum.to_bits()) }
}

#[inline(always)]
fn add_bf16(old: u32, new: u32) -> u32 {
    // A NaN in L1 counts as a number that is too large for bf16, yet smaller than infinity.
    let swamped = if new & !SIGN == EXPONENT { new } else { old & (SIGN | EXPONENT) };
    let sum = add_fp32(old, new);
    if old & !SIGN > EXPONENT { swamped } else { sum + 0x7FFF + (sum >> 16 & 1) }
}
