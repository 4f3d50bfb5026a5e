//! `MVMUL` on the host's floating-point units, with the bits of [`matrix`].
//!
//! A group's accumulator starts at 1.5 * 2^23 times the unit that its products are rounded to. One fused multiply-add
//! then multiplies, aligns, rounds and adds. Rows that reach the ends of fp32's range go to [`matrix::multiply_row`].

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast, cast_ref};

use super::matrix::{self, GROUP, Operands};
use super::{BLOCK_ROWS, Bank, Datapath, EXPONENT, Op, Reserved, Row, SIGN, SRC_ROWS, Src, exponent};

/// Stands for the exponent of a zero: far enough down to lose against any product of two numbers.
const NO_EXPONENT: i16 = -2000;
/// Group exponents (biased) are raised to this, so that every scale factor is a normal number in every phase.
const FLOOR: i32 = 39;
/// The exponent given to a group of zeros.
const EMPTY: i32 = FLOOR - 1;
/// Against this exponent or more, a group that was raised to [`FLOOR`] rounds to zero either way.
const LOWEST: i32 = FLOOR + 30;
/// Up to this exponent nothing overflows. Like the last three, it is for phase 0 and falls with the others.
const HIGHEST: i32 = 240;
/// Turns an exponent field into that of the group's starting accumulator, in the top half of an fp32.
const ACCUMULATOR: i32 = 13 << 7 | 0x40;
/// Scaling a 12-bit product by this moves it off a tie, away from zero, and changes no other rounding.
const TIE_BREAK: f32 = 1.0 + 1.0 / 8192.0;
/// The bits of SrcA and SrcB that the first phase takes, and that all phases take.
const PART_BITS: [[u32; 2]; 2] = [[0xFFF8_0000, 0xFFFF_C000], [0xFFFE_0000, 0xFFFF_E000]];

/// What has been worked out about one Src register's current bank.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
struct Prepared {
    /// The high and the low part of each value.
    parts: [[[f32; 16]; SRC_ROWS]; 2],
    /// The exponents at depths `k` and `k + 8`, in the halves of a word: by face, `k` and column for SrcA, by row and
    /// `k` for SrcB.
    exponents: [__m256i; SRC_ROWS],
    has_part: [bool; 2],
    /// A bit for each face that holds exponent 255, which the host would take for infinity.
    huge_faces: u8,
    /// The bank and the format that all this is for; zero for none.
    key: u8,
}

/// Proof that the host has AVX2 and FMA, and room to work.
#[derive(Zeroable)]
pub struct Multiplier {
    prepared: [Prepared; 2],
    /// For each block of SrcB, face of SrcA and output: both groups' starting accumulators in phase 0.
    accumulators: [[[__m256i; 2]; BLOCK_ROWS]; 32],
    has_accumulators: u32,
}

impl Multiplier {
    pub(super) fn detect() -> Option<Box<Self>> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then(bytemuck::zeroed_box)
    }

    pub(super) fn run(&mut self, datapath: &mut Datapath, ops: &[Op], l1: &mut impl Reserved) {
        #[target_feature(enable = "avx2,fma")]
        fn run(multiplier: &mut Multiplier, datapath: &mut Datapath, ops: &[Op], l1: &mut impl Reserved) {
            datapath.run(ops, l1, multiplier);
        }
        // The last ops may have been another tile's.
        (self.prepared[0].key, self.prepared[1].key) = (0, 0);
        // SAFETY: `detect` makes the only values of this type, and only on a host with both features.
        unsafe { run(self, datapath, ops, l1) }
    }

    #[target_feature(enable = "avx2,fma")]
    fn multiply_block(&mut self, src: &Src, operands: Operands, dst: &mut [Row; BLOCK_ROWS]) {
        let part = [usize::from(operands.phase & 1), usize::from(operands.phase >> 1 & 1)];
        for (register, prepared) in self.prepared.iter_mut().enumerate() {
            let bank = &src[register][usize::from(operands.bank[register] & 1)];
            let key = key(operands.bank[register]) | u8::from(operands.tf32[register]);
            if prepared.key != key {
                prepared.read_exponents(bank, register);
                (prepared.key, prepared.has_part, self.has_accumulators) = (key, [false; 2], 0);
            }
            if !prepared.has_part[part[register]] {
                prepared.split(bank, register, part[register], operands.bits(register));
            }
        }
        let [a, b] = &self.prepared;
        let (face, block) = (usize::from(operands.row[0]) / 16 % 4, usize::from(operands.row[1]) / BLOCK_ROWS % 8);
        if (a.huge_faces >> face | b.huge_faces >> (block / 2)) & 1 != 0 {
            return multiply_exactly(src, operands, 0, dst);
        }

        let pair = block * 4 + face;
        let accumulators = &mut self.accumulators[pair];
        if self.has_accumulators & 1 << pair == 0 {
            self.has_accumulators |= 1 << pair;
            let a = &cast_ref::<_, [[[__m256i; 2]; GROUP]; 4]>(&a.exponents)[face];
            let b = &cast_ref::<_, [[[i32; GROUP]; BLOCK_ROWS]; 8]>(&b.exponents)[block];
            search_exponents(a, b, accumulators);
        }
        let right = &a.parts[part[0]].as_chunks::<16>().0[face];
        let left = &b.parts[part[1]].as_chunks::<BLOCK_ROWS>().0[block];
        for (index, dst) in dst.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            let (left, accumulators) = (&left.as_chunks().0[index], &accumulators.as_chunks().0[index]);
            if !multiply_two_rows(left, right, accumulators, operands.places(), dst) {
                multiply_exactly(src, operands, 2 * index, dst);
            }
        }
    }
}

fn key(bank: u8) -> u8 {
    (bank + 1) << 1
}

impl super::Multiplier for Multiplier {
    #[inline(always)]
    fn multiply(&mut self, src: &Src, operands: Operands, dst: &mut [Row; BLOCK_ROWS]) {
        // SAFETY: as in `run`.
        unsafe { self.multiply_block(src, operands, dst) }
    }

    #[inline(always)]
    fn forget(&mut self, bank: Bank) {
        let prepared = &mut self.prepared[usize::from(bank.register)];
        if prepared.key & !1 == key(bank.index) {
            prepared.key = 0;
        }
    }
}

impl Prepared {
    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    fn read_exponents(&mut self, bank: &[Row; SRC_ROWS], register: usize) {
        let vectors: &[[__m256i; 2]; SRC_ROWS] = cast_ref(bank);
        self.huge_faces = 0;
        for (face, pairs) in self.exponents.as_chunks_mut::<16>().0.iter_mut().enumerate() {
            let mut largest = _mm256_setzero_si256();
            for (index, pair) in pairs.iter_mut().enumerate() {
                let (low, high) = if register == 0 {
                    let row = 16 * face + index / 2;
                    (vectors[row][index % 2], vectors[row + GROUP][index % 2])
                } else {
                    vectors[16 * face + index].into()
                };
                let halves = _mm256_blend_epi16::<0xAA>(_mm256_srli_epi32::<16>(low), high);
                let both = _mm256_srli_epi16::<8>(_mm256_add_epi16(halves, halves));
                largest = _mm256_max_epi16(largest, both);
                let zero = _mm256_cmpeq_epi16(both, _mm256_setzero_si256());
                *pair = _mm256_or_si256(both, _mm256_and_si256(zero, _mm256_set1_epi16(NO_EXPONENT)));
            }
            let huge = _mm256_movemask_epi8(_mm256_cmpeq_epi16(largest, _mm256_set1_epi16(255))) != 0;
            self.huge_faces |= u8::from(huge) << face;
        }
    }

    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    fn split(&mut self, bank: &[Row; SRC_ROWS], register: usize, part: usize, format_bits: u32) {
        let [high_bits, all_bits] = PART_BITS[register];
        let scale = if register == 0 { 1.0 } else { TIE_BREAK };
        for (to, &value) in self.parts[part].as_flattened_mut().iter_mut().zip(bank.as_flattened()) {
            let value = if value & EXPONENT == 0 { 0 } else { value & format_bits };
            let high = f32::from_bits(value & high_bits);
            *to = scale * if part == 0 { high } else { f32::from_bits(value & all_bits) - high };
        }
        self.has_part[part] = true;
    }
}

#[cold]
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
fn multiply_exactly(src: &Src, operands: Operands, first: usize, dst: &mut [Row]) {
    for (row, dst) in (first..).zip(dst) {
        matrix::multiply_row(src, operands, row, dst);
    }
}

/// Finds each group's largest exponent sum, which all phases share, and from it the starting accumulator.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn search_exponents(a: &[[__m256i; 2]; GROUP], b: &[[i32; GROUP]; BLOCK_ROWS], out: &mut [[__m256i; 2]; BLOCK_ROWS]) {
    let splat = |value: i32| _mm256_set1_epi16(value as i16);
    for half in 0..2 {
        for (b, out) in b.iter().zip(out.iter_mut()) {
            let sum = |k: usize| _mm256_add_epi16(a[k][half], _mm256_set1_epi32(b[k]));
            let two = |k: usize| _mm256_max_epi16(sum(k), sum(k + 1));
            let largest = _mm256_max_epi16(_mm256_max_epi16(two(0), two(2)), _mm256_max_epi16(two(4), two(6)));
            let clamped = _mm256_min_epi16(_mm256_max_epi16(largest, splat(FLOOR + 127)), splat(HIGHEST + 128));
            let marked = _mm256_add_epi16(clamped, _mm256_srai_epi16::<15>(largest));
            out[half] = _mm256_add_epi16(_mm256_slli_epi16::<7>(marked), splat(ACCUMULATOR - (127 << 7)));
        }
    }
}

/// Adds `left` times `right` to `dst`; or leaves it alone and returns false, if an exponent is out of range.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn multiply_two_rows(
    left: &[[f32; 16]; 2],
    right: &[[f32; 16]; 16],
    accumulators: &[[__m256i; 2]; 2],
    places: i32,
    dst: &mut [Row; 2],
) -> bool {
    let splat = |bits: u32| _mm256_set1_epi32(bits as i32);
    let old: [__m256i; 4] = cast(*dst);
    let mut starts = [[_mm256_setzero_ps(); 2]; 4];
    let mut tops = old;
    for (i, &both) in accumulators.as_flattened().iter().enumerate() {
        let both = _mm256_sub_epi16(both, _mm256_set1_epi16((places << 7) as i16));
        let (first, second) = (_mm256_slli_epi32::<16>(both), _mm256_and_si256(both, splat(0xFFFF_0000)));
        starts[i] = cast([first, second]);
        let of_groups = _mm256_sub_epi32(_mm256_max_epi32(first, second), _mm256_set1_epi32(ACCUMULATOR << 16));
        tops[i] = _mm256_max_epi32(of_groups, _mm256_and_si256(old[i], splat(EXPONENT)));
    }
    let lowest = _mm256_min_epi32(_mm256_min_epi32(tops[0], tops[1]), _mm256_min_epi32(tops[2], tops[3]));
    let highest = _mm256_max_epi32(_mm256_max_epi32(tops[0], tops[1]), _mm256_max_epi32(tops[2], tops[3]));
    let below = _mm256_sub_epi32(lowest, _mm256_set1_epi32((LOWEST - places) << 23));
    let above = _mm256_sub_epi32(_mm256_set1_epi32((HIGHEST - places) << 23), highest);
    if _mm256_movemask_ps(cast(_mm256_or_si256(below, above))) != 0 && !only_zeros_are_out(cast(tops), dst, places) {
        return false;
    }

    let mut sums = starts;
    for k in 0..GROUP {
        for group in 0..2 {
            let right: [__m256; 2] = cast(right[group * GROUP + k]);
            for (i, sums) in sums.iter_mut().enumerate() {
                sums[group] =
                    _mm256_fmadd_ps(_mm256_set1_ps(left[i / 2][group * GROUP + k]), right[i % 2], sums[group]);
            }
        }
    }
    let mut new = old;
    for i in 0..4 {
        let groups = [_mm256_sub_ps(sums[i][0], starts[i][0]), _mm256_sub_ps(sums[i][1], starts[i][1])];
        new[i] = accumulate(groups, cast(old[i]), tops[i]);
    }
    *dst = cast(new);
    true
}

/// Whether every output with an exponent out of range is nothing but zeros, which come out right.
#[inline]
fn only_zeros_are_out(tops: [u32; 32], dst: &[Row; 2], places: i32) -> bool {
    let mut fine = true;
    for (top, &old) in tops.into_iter().zip(dst.as_flattened()) {
        let zeros = (exponent(top) == EMPTY - places) & (old & EXPONENT == 0);
        fine &= zeros | ((exponent(top) >= LOWEST - places) & (exponent(top) <= HIGHEST - places));
    }
    fine
}

/// Adds the groups' sums to Dst in units of 2^-23 times the exponent in `top`.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn accumulate(groups: [__m256; 2], old: __m256, top: __m256i) -> __m256i {
    let per_unit: __m256 = cast(_mm256_sub_epi32(_mm256_set1_epi32((277u32 << 23) as i32), top));
    let ties_up = |sum| _mm256_cvtps_epi32(_mm256_floor_ps(_mm256_fmadd_ps(sum, per_unit, _mm256_set1_ps(0.5))));
    let nearly_half = _mm256_or_ps(_mm256_and_ps(old, cast([SIGN; 8])), _mm256_set1_ps(0.5f32.next_down()));
    let ties_away = _mm256_cvttps_epi32(_mm256_fmadd_ps(old, per_unit, nearly_half));
    let sum = _mm256_add_epi32(_mm256_add_epi32(ties_up(groups[0]), ties_up(groups[1])), ties_away);

    // The conversion sends ties to even. A quarter of a unit, added only to sums beyond 2^23, sends them away instead.
    let large = _mm256_mulhrs_epi16(sum, _mm256_set1_epi32(128 << 16));
    let quarters = _mm256_add_epi32(_mm256_slli_epi32::<2>(sum), _mm256_sign_epi32(_mm256_set1_epi32(1), large));
    let quarter: __m256 = cast(_mm256_sub_epi32(top, _mm256_set1_epi32(25 << 23)));
    cast(_mm256_mul_ps(_mm256_cvtepi32_ps(quarters), quarter))
}
