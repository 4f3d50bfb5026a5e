//! Rewrites that find whole layers among small ops. Each keeps every value, so a layer that is not found still runs.

pub mod accuracy;
mod activations;
mod affine;
mod attention;
mod norms;
mod rope;

use anyhow::Result;

use crate::ir::Net;

/// `affine` comes last, since it hides the constants that the others look for.
pub fn run(net: Net) -> Result<Net> {
    let rules = [
        activations::rule,
        norms::rule,
        attention::rule,
        rope::rule,
        affine::rule,
    ];
    rules
        .into_iter()
        .try_fold(net, |net, rule| net.rewritten(rule))
}
