//! Parallel Box Decoding: what to make of the six rows that one pass predicts. The thresholds are NVIDIA's code's.

use crate::Mode;
use crate::config::{BLOCK, Ids};
use crate::sampling::{Distribution, MOST_CONSULTED};

/// A coordinate must be among this many of its row's likeliest tokens.
const COORDINATE_RIVALS: usize = 4;
/// A coordinate is doubtful if it is less likely than this, and its rivals span more than [`WIDEST_SPREAD`].
const CONFIDENT: f32 = 0.9;
const WIDEST_SPREAD: u32 = 60;
/// Takes the place of a doubtful coordinate, and so breaks its box.
const DOUBTFUL: u32 = 0;

pub type Block = [u32; BLOCK];

/// What follows a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// A pass that predicts a block.
    Block,
    /// A pass that predicts one token.
    Token,
    End,
}

/// The block that the first rule to apply gives, or else each row's own sample.
pub fn choose(rows: &[Distribution], samples: Block, ids: &Ids, mode: Mode) -> Block {
    empty_box(rows, ids).or_else(|| whole_box(rows, ids, mode)).or_else(|| label(rows, ids)).unwrap_or(samples)
}

fn empty_box(rows: &[Distribution], ids: &Ids) -> Option<Block> {
    let block = [ids.box_start, ids.none, ids.box_end, ids.null, ids.null, ids.null];
    let p = |row: usize| rows[row].probability(block[row]);
    (p(0) >= 0.7 && p(1) > 0.2 && p(2) > 0.2 && p(3) > 0.1 && p(4) > 0.1).then_some(block)
}

/// The first row is not consulted.
fn whole_box(rows: &[Distribution], ids: &Ids, mode: Mode) -> Option<Block> {
    let closed: f32 = [ids.box_end, ids.null, ids.end].map(|id| rows[BLOCK - 1].probability(id)).iter().sum();
    let coordinate = |row: usize| {
        let rivals = rows[row].top(COORDINATE_RIVALS).filter(|&(id, _)| ids.is_coordinate(id));
        let ((best, probability), values) = (rivals.clone().next()?, rivals.map(|(id, _)| id));
        let is_doubtful = probability < CONFIDENT && values.clone().max()? - values.min()? > WIDEST_SPREAD;
        Some(if is_doubtful && mode == Mode::Hybrid { DOUBTFUL } else { best })
    };
    let block = [ids.box_start, coordinate(1)?, coordinate(2)?, coordinate(3)?, coordinate(4)?, ids.box_end];
    (closed >= 0.2).then_some(block)
}

fn label(rows: &[Distribution], ids: &Ids) -> Option<Block> {
    let word = |row: usize| rows[row].top(MOST_CONSULTED).map(|(id, _)| id).find(|&id| !ids.is_coordinate(id));
    let block = [ids.ref_start, word(1)?, word(2)?, word(3)?, word(4)?, word(5)?];
    (rows[0].probability(ids.ref_start) >= 0.6).then_some(block)
}

/// The tokens of `block` that join the answer, of which there is at least one.
pub fn accept(block: Block, ids: &Ids, mode: Mode) -> (Vec<u32>, Next) {
    if block[0] == ids.null || block[0] == ids.end {
        return (vec![ids.end], Next::End);
    }
    if block[0] != ids.box_start {
        let mut words: Vec<u32> = block.into_iter().take_while(|&id| id != ids.null).collect();
        words.truncate(words.len() - usize::from(words.ends_with(&[ids.ref_end; 2])));
        return (words, Next::Block);
    }
    if block[1] == ids.none {
        return (vec![ids.box_start, ids.none, ids.box_end], Next::Block);
    }
    match ids.leading_coordinates(&block[1..BLOCK - 1]) {
        count @ (2 | 4) if block[count + 1] == ids.box_end => (block[..count + 2].into(), Next::Block),
        _ if mode == Mode::Fast => (block.into(), Next::Block),
        count => (block[..=count].into(), Next::Token),
    }
}

/// What follows a pass that predicted the one token `id`.
pub fn after_token(id: u32, ids: &Ids, mode: Mode) -> Next {
    match mode {
        Mode::Slow if id != ids.end => Next::Token,
        Mode::Hybrid if id == ids.box_end => Next::Block,
        Mode::Hybrid if id == ids.none || ids.is_coordinate(id) => Next::Token,
        _ => Next::End,
    }
}
