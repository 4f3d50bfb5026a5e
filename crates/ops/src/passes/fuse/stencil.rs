//! Pools, and depthwise and grouped convolutions: a move that pads the image and undoes the stride,
//! then a stencil.

use lensing_chip::abi::kernels::{NO_INDEX, StencilKind};
use lensing_chip::format::TILE_SIDE;
use lensing_graph::ir::{Node, Pooling};
use lensing_graph::{Grid, Sliding, Sweep};

use super::Fuser;
use super::rows::gather_rows;
use crate::error::Result;
use crate::ir::Value;
use crate::kernels::elementwise::affine;
use crate::kernels::stencil::{Groups, Stencil, Tap};
use crate::packing::{Packing, StencilWeights};
use crate::precision::{Fidelity, activation_format};
use crate::tiles::padded;

/// A pool with a larger kernel runs along one axis and then along the other, which takes far fewer taps.
const MAX_WHOLE_POOL: usize = 3;

/// The pixels that taps read fall into this many sets, each of every `stride`th one.
fn phases(sweep: Sweep) -> usize {
    sweep.reach().min(sweep.stride)
}

/// The pixels in each such set.
fn length(sweep: Sweep) -> usize {
    sweep.outputs() + (sweep.reach() - 1) / sweep.stride
}

/// The pixel at a place in a set. In the padding it is none, or with `repeats_edge` the nearest.
fn source(sweep: Sweep, phase: usize, place: usize, repeats_edge: bool) -> Option<usize> {
    let padded = place * sweep.stride + phase;
    let nearest = padded
        .saturating_sub(sweep.padding[0])
        .min(sweep.extent - 1);
    (repeats_edge || nearest + sweep.padding[0] == padded).then_some(nearest)
}

impl Fuser<'_> {
    pub(super) fn pool(&mut self, node: &Node, conv: Sliding, pooling: Pooling) -> Result<Value> {
        let Sliding { down, across, .. } = conv;
        let rounds = if down.kernel.min(across.kernel) <= MAX_WHOLE_POOL {
            vec![conv]
        } else {
            vec![
                Sliding {
                    across: Sweep::identity(across.extent),
                    ..conv
                },
                Sliding {
                    down: Sweep::identity(down.outputs()),
                    ..conv
                },
            ]
        };
        let mut x = self.operand(node, 0)?;
        for round in rounds {
            let stencil = match pooling {
                Pooling::Max => self.stencil(x, round, StencilKind::Maximum),
                Pooling::Average => {
                    let sum = self.stencil(x, round, StencilKind::Sum);
                    Stencil {
                        epilogue: vec![affine((sum.taps.len() as f32).recip(), 0.0)],
                        ..sum
                    }
                }
            };
            let tall = stencil.emit(&mut self.program, activation_format(node.accuracy));
            x = self.without_seams(tall, round);
        }
        Ok(x)
    }

    pub(super) fn grouped_conv(
        &mut self,
        node: &Node,
        conv: Sliding,
        count: usize,
    ) -> Result<Value> {
        let x = self.operand(node, 0)?;
        let format = activation_format(node.accuracy);
        let groups = Groups {
            count,
            inputs: x.shape.cols / count,
            outputs: node.shape.cols / count,
        };
        let kind = if groups.is_depthwise() {
            StencilKind::Depthwise
        } else {
            StencilKind::Grouped
        };
        let constant = self
            .constant(node.inputs[1])
            .expect("a convolution's weight is a constant");
        let packing = Packing::Stencil(StencilWeights {
            format,
            groups,
            taps: conv.taps(),
        });
        let weights = self.program.weights(&constant, packing);
        let stencil = Stencil {
            groups,
            // The unpacker sets the pace, so fewer phases would save nothing.
            weights: Some((weights, Fidelity::whole([x.format, format]))),
            bias: self.bias(node)?,
            ..self.stencil(x, conv, kind)
        };
        let tall = stencil.emit(&mut self.program, format);
        Ok(self.without_seams(tall, conv))
    }

    /// A stencil takes a batch as one tall image. This drops the outputs whose taps straddle two images.
    fn without_seams(&mut self, tall: Value, conv: Sliding) -> Value {
        if tall.shape.rows == conv.outputs() {
            return tall;
        }
        let each = conv.outputs() / conv.images;
        let pitch = length(conv.down) * conv.across.outputs();
        gather_rows(&mut self.program, tall, conv.outputs(), |row| {
            (row / each * pitch + row % each) as u32
        })
    }

    /// Cuts `x` into a plane for each pair of phases, in which every tap lies at a fixed distance from its output.
    fn stencil(&mut self, x: Value, conv: Sliding, kind: StencilKind) -> Stencil {
        let Sliding {
            images,
            down,
            across,
        } = conv;
        let planes = phases(down) * phases(across);
        let (lines, pitch) = (length(down), length(across));
        let plane_pixels = images * lines * pitch;
        // A kernel that reaches into the padding also covers the edge, so repeating that changes no maximum.
        let repeats_edge = kind == StencilKind::Maximum;
        let pixel = |row: usize| {
            let plane = row / TILE_SIDE % planes;
            let place = row / TILE_SIDE / planes * TILE_SIDE + row % TILE_SIDE;
            let line = place / pitch;
            let y = source(down, plane / phases(across), line % lines, repeats_edge)?;
            let x = source(across, plane % phases(across), place % pitch, repeats_edge)?;
            let pixel = (line / lines * down.extent + y) * across.extent + x;
            (place < plane_pixels).then_some(pixel as u32)
        };
        let tap = |tap: usize| {
            let y = tap / across.kernel * down.dilation;
            let x = tap % across.kernel * across.dilation;
            Tap {
                plane: y % down.stride * phases(across) + x % across.stride,
                distance: y / down.stride * pitch + x / across.stride,
            }
        };
        // Tokens in Z-order pool like this, and the vector unit can regroup four rows by itself.
        let is_square = conv
            .square()
            .is_some_and(|conv| (conv.kernel, conv.stride, conv.padding) == (2, 2, 0));
        let is_pool = [StencilKind::Sum, StencilKind::Maximum].contains(&kind);
        let pools_neighbours = is_pool && is_square && across.extent == 2;
        let source = if pools_neighbours {
            x
        } else {
            gather_rows(&mut self.program, x, planes * padded(plane_pixels), |row| {
                pixel(row).unwrap_or(NO_INDEX)
            })
        };
        Stencil {
            source,
            pools_neighbours,
            planes,
            pitch,
            grid: Grid {
                height: (images - 1) * lines + down.outputs(),
                width: across.outputs(),
            },
            taps: (0..conv.taps()).map(tap).collect(),
            kind,
            groups: Groups {
                count: x.shape.cols,
                inputs: 1,
                outputs: 1,
            },
            weights: None,
            bias: None,
            epilogue: Vec::new(),
        }
    }
}
