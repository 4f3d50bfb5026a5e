//! `Col2Im`, which is PyTorch's `fold`: blocks go back to their places in an image, and add up where they overlap.

use anyhow::{Result, ensure};
use lensing_graph::Sweep;

use super::call::{Call, sizes};
use super::convolutions::sweeps_over;
use super::shapes::regroup;
use crate::array::checked_count;
use crate::ir::{Id, Net, Pair};
use crate::view::HOLE;

/// Each block that covers a pixel takes a gather and a sum.
const MAX_OVERLAP: usize = 64;

pub fn col2im(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    net.require_elements(x)?;
    let image = sizes(&call.required(net, 1, "image_shape")?.to_ints())?;
    let block = sizes(&call.required(net, 2, "block_shape")?.to_ints())?;
    let sweeps = sweeps_over(call, &image, &block)?;
    ensure!(
        sweeps.iter().all(|sweep| sweep.fits()),
        "its blocks {block:?} are larger than {image:?}"
    );
    let counts: Vec<usize> = sweeps.iter().map(|sweep| sweep.outputs()).collect();
    let (taps, blocks) = (checked_count(&block)?, checked_count(&counts)?);
    let dims = net.dims(x);
    ensure!(
        dims.len() == 3 && dims[1].is_multiple_of(taps) && dims[2] == blocks,
        "its operand {dims:?} does not hold {blocks} blocks of {block:?}"
    );

    // Each axis of the image starts as all its blocks, end to end.
    let (leading, rank) = ([dims[0], dims[1] / taps], block.len());
    let pairs = (0..rank).flat_map(|axis| [2 + rank + axis, 2 + axis]);
    let order: Vec<usize> = [0, 1].into_iter().chain(pairs).collect();
    let lengths = counts.iter().zip(&block).map(|(count, side)| count * side);
    let joined: Vec<usize> = leading.into_iter().chain(lengths).collect();
    let split = [&leading[..], &block, &counts].concat();
    let mut x = regroup(net, x, &split, &order, &joined)?;
    for (axis, &sweep) in (2..).zip(&sweeps) {
        x = add_up_blocks(net, x, axis, sweep)?;
    }
    Ok(x)
}

fn add_up_blocks(net: &mut Net, x: Id, axis: usize, sweep: Sweep) -> Result<Id> {
    // Blocks that are this many apart cannot meet, so one gather moves them all.
    let apart = sweep.reach().div_ceil(sweep.stride).min(sweep.outputs());
    ensure!(
        apart <= MAX_OVERLAP,
        "{apart} of its blocks overlap along an axis, and the limit is {MAX_OVERLAP}"
    );
    let gather = |net: &mut Net, first: usize| {
        let mut sources = vec![HOLE; sweep.extent];
        for block in (first..sweep.outputs()).step_by(apart) {
            for tap in 0..sweep.kernel {
                if let Some(pixel) = sweep.tapped(block, tap) {
                    sources[pixel] = (block * sweep.kernel + tap) as i64;
                }
            }
        }
        net.take(x, axis, sources)
    };
    let mut sum = gather(net, 0)?;
    for first in 1..apart {
        let term = gather(net, first)?;
        sum = net.pair(Pair::Add, sum, term)?;
    }
    Ok(sum)
}
