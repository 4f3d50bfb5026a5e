//! A small vocabulary for tests. Its first 256 ids are left for bytes.

use crate::config::Ids;

pub const WORD: u32 = 70;
pub const BOX: u32 = 256;
pub const BOX_END: u32 = 257;
pub const REF: u32 = 258;
pub const REF_END: u32 = 259;
pub const NONE: u32 = 260;
pub const NULL: u32 = 261;
pub const END: u32 = 262;
pub const WHOLE: [u32; 6] = [BOX, at(100), at(200), at(300), at(400), BOX_END];

pub const IDS: Ids = Ids {
    box_start: BOX,
    box_end: BOX_END,
    ref_start: REF,
    ref_end: REF_END,
    coordinates: at(0)..=at(1000),
    none: NONE,
    null: NULL,
    mask: 263,
    end: END,
};

/// The id of a coordinate.
pub const fn at(value: u32) -> u32 {
    300 + value
}
