//! The forms in which a device holds a graph's constants, and the bytes of each.

use lensing_chip::abi::kernels::{DEPTHWISE_ROWS, GROUPED_ROWS};
use lensing_chip::format::{FACE_SIDE, Format, TILE_SIDE, TILE_VALUES};
use lensing_chip::niu;
use lensing_graph::Shape;

use crate::kernels::stencil::Groups;
use crate::precision::WeightForm;
use crate::tiles::{pack, padded, storage_index, tiles};

/// Stands for this code in the keys of the disk cache. It is the hash of what the code makes of
/// fixed weights, which a test works out, so it changes when the bytes do and at no other time.
pub const PACKER: u128 = 0x0c3bda99310b9e37c4af4aaa86697cda;

/// The tiles of one column in a page of weights. Large pages cost the reader less, and get their
/// share of a busy link.
const WEIGHT_PAGE_TILES: usize = 8;

/// All that decides a constant's bytes, beside its values and this code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// The matrix as it is.
    Plain {
        shape: Shape,
        format: Format,
        pads_with_nan: bool,
    },
    /// One row, repeated to fill a row of tiles.
    Bias {
        cols: usize,
        format: Format,
    },
    Matmul(MatmulWeights),
    Stencil(StencilWeights),
}

impl Packing {
    pub fn format(self) -> Format {
        match self {
            Self::Plain { format, .. } | Self::Bias { format, .. } => format,
            Self::Matmul(weights) => weights.form.format,
            Self::Stencil(weights) => weights.format,
        }
    }

    /// The matrix that a kernel sees.
    pub fn shape(self) -> Shape {
        match self {
            Self::Plain { shape, .. } => shape,
            Self::Bias { cols, .. } => Shape::new(TILE_SIDE, cols),
            Self::Matmul(weights) => Shape::new(weights.k_tiles() * TILE_SIDE, weights.outputs),
            Self::Stencil(weights) => weights.shape(),
        }
    }

    /// The rows and columns of its pages, and the size of each.
    pub fn pages(self) -> (Shape, usize) {
        let tile_bytes = self.format().tile_bytes();
        if let Self::Matmul(weights) = self {
            return (weights.pages(), weights.page_tiles() * tile_bytes);
        }
        let Shape { rows, cols } = self.shape();
        (Shape::new(tiles(rows), tiles(cols)), tile_bytes)
    }

    /// The bytes of a constant with these row-major values.
    pub fn pack(self, values: &[f32]) -> Vec<u8> {
        match self {
            Self::Plain {
                shape,
                format,
                pads_with_nan,
            } => {
                let padding = if pads_with_nan { f32::NAN } else { 0.0 };
                pack(shape, format, padding, |row, col| {
                    values[row * shape.cols + col]
                })
            }
            Self::Bias { format, .. } => pack(self.shape(), format, 0.0, |_, col| values[col]),
            Self::Matmul(weights) => weights.pack(values),
            Self::Stencil(weights) => weights.pack(values),
        }
    }
}

/// B of a linear layer or a convolution: a row for each tap and channel, each tap starting a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatmulWeights {
    pub form: WeightForm,
    pub channels: usize,
    pub outputs: usize,
    pub taps: usize,
    /// Whether the constant has a row for each output, as PyTorch stores it.
    pub transposed: bool,
    /// Whether K holds all taps of one tile of channels before the next tile, as halo blocks need.
    /// Otherwise it holds all channels of one tap before the next tap.
    pub taps_first: bool,
}

impl MatmulWeights {
    fn k_tiles(self) -> usize {
        self.taps * tiles(self.channels)
    }

    fn page_tiles(self) -> usize {
        let in_one_request = niu::MAX_BYTES as usize / self.form.format.tile_bytes();
        self.k_tiles().min(WEIGHT_PAGE_TILES).min(in_one_request)
    }

    fn pages(self) -> Shape {
        // With an odd number of pages to a row, a few columns of them lie in all the banks.
        Shape::new(
            self.k_tiles().div_ceil(self.page_tiles()),
            tiles(self.outputs) | 1,
        )
    }

    /// Which of an output's weights lies in this row of K, unless the row is padding.
    fn weight_in_row(self, row: usize) -> Option<usize> {
        let run = if self.taps_first {
            TILE_SIDE
        } else {
            padded(self.channels)
        };
        let channel = row / (run * self.taps) * run + row % run;
        let tap = row / run % self.taps;
        (channel < self.channels).then_some(channel * self.taps + tap)
    }

    fn pack(self, values: &[f32]) -> Vec<u8> {
        let pages = self.pages();
        let page_rows = self.page_tiles() * TILE_SIDE;
        let (k_stride, output_stride) = if self.transposed {
            (1, self.taps * self.channels)
        } else {
            (self.outputs, 1)
        };
        // For each row of each page: where its values start, and how many it has.
        let line = |row: usize| {
            let page = row / page_rows;
            let output = page % pages.cols * TILE_SIDE;
            match self.weight_in_row(page / pages.cols * page_rows + row % page_rows) {
                Some(weight) => (
                    weight * k_stride + output * output_stride,
                    self.outputs.saturating_sub(output),
                ),
                None => (0, 0),
            }
        };
        let stacked = Shape::new(pages.elements() * page_rows, TILE_SIDE);
        let lines: Vec<_> = (0..stacked.rows).map(line).collect();
        pack(stacked, self.form.format, 0.0, |row, col| {
            let (start, count) = lines[row];
            if col < count {
                self.form.stored(values[start + col * output_stride])
            } else {
                0.0
            }
        })
    }
}

/// A depthwise or grouped convolution's weights, as `StencilArgs` takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StencilWeights {
    pub format: Format,
    pub groups: Groups,
    pub taps: usize,
}

impl StencilWeights {
    fn term_rows(self) -> usize {
        (if self.groups.is_depthwise() {
            DEPTHWISE_ROWS
        } else {
            GROUPED_ROWS
        }) as usize
    }

    /// The values that serve one strip of the result.
    fn strip_values(self) -> usize {
        self.groups.span() * self.taps * self.term_rows() * FACE_SIDE
    }

    /// The values that serve one column of the result's tiles, with their padding.
    fn column_values(self) -> usize {
        (2 * self.strip_values()).next_multiple_of(TILE_VALUES)
    }

    fn shape(self) -> Shape {
        Shape::new(
            padded(self.groups.width()),
            padded(self.column_values() / TILE_SIDE),
        )
    }

    fn pack(self, values: &[f32]) -> Vec<u8> {
        let Self {
            format,
            groups,
            taps,
        } = self;
        let shape = self.shape();
        let term_rows = self.term_rows();
        let strip_values = self.strip_values();
        let column_values = self.column_values();
        let weight_at = |stored: usize| {
            let within = stored % column_values;
            let strip = stored / column_values * 2 + within / strip_values;
            let output = strip * FACE_SIDE + stored % FACE_SIDE;
            if within >= 2 * strip_values || output >= groups.width() {
                return None;
            }
            let line = within % strip_values / FACE_SIDE;
            let term = line / term_rows;
            if groups.is_depthwise() {
                return Some(output * taps + term);
            }
            let channel = (groups.first_strip(strip) + term / taps) * FACE_SIDE + line % term_rows;
            let input = channel.checked_sub(groups.first_input(output))?;
            (input < groups.inputs).then_some((output * groups.inputs + input) * taps + term % taps)
        };
        let form = WeightForm::plain(format);
        pack(shape, format, 0.0, |row, col| {
            weight_at(storage_index(shape, row, col)).map_or(0.0, |at| form.stored(values[at]))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use lensing_graph::layers::MultiHeadAttention;
    use lensing_graph::{Accuracy, AttentionOptions, Conv, Graph, Grid, Stages, Weights};
    use xxhash_rust::xxh3::Xxh3;

    use super::*;
    use crate::ir::Storage;
    use crate::passes::testing::{constant, linear, weights};
    use crate::{Options, Precision, Target, compile};

    /// Every packing, and each way in which layers, ops and the `pad` pass derive weights from others.
    fn every_kind_of_weights() -> Graph {
        let mut g = Graph::new();
        let grid = Grid::square(16);
        let mut x = g.input(Shape::new(grid.cells(), 48));
        for (stride, groups) in [(1, 1), (1, 3), (1, 48), (2, 1)] {
            let weights = weights("conv", 48, 48 / groups * 9);
            x = g
                .grouped_conv(
                    x,
                    &weights,
                    None,
                    Conv {
                        grid,
                        kernel: 3,
                        stride,
                        padding: 1,
                    },
                    groups,
                )
                .unwrap();
        }
        let [q, k, v] = ["q", "k", "v"].map(|name| linear(&mut g, name, x, 48));
        x = g.attention(q, k, v, AttentionOptions::heads(2)).unwrap();
        let angles = constant(&mut g, "angles", x.rows(), 24);
        let layer = MultiHeadAttention::new(AttentionOptions::heads(2))
            .fused("qkv", "out")
            .rope_halves(angles);
        let generated =
            Weights::generated(|_, dims| weights("any", 1, dims.iter().product()).values());
        x = layer.apply(&mut g, &generated, [x; 3]).unwrap();
        let enlarging = Conv {
            grid: Grid::square(8),
            kernel: 3,
            stride: 2,
            padding: 1,
        };
        x = g
            .conv_transposed(x, &weights("enlarging", 48, 48 * 9), None, enlarging)
            .unwrap();
        x = linear(&mut g, "fused", x, 2048);
        let keys = g.slice_columns(x, 64, 64).unwrap();
        x = g
            .attention(keys, keys, keys, AttentionOptions::heads(1))
            .unwrap();
        let [scale, shift] = ["scale", "shift"].map(|name| constant(&mut g, name, 1, 64));
        x = g.layer_norm(x, scale, shift, 1e-5).unwrap();
        x = linear(&mut g, "wide", x, 2048);
        x = linear(&mut g, "narrow", x, 40);
        x = g.with_accuracy(Accuracy::Fp32, |g| linear(g, "fp32", x, 40));
        let untransposed = constant(&mut g, "untransposed", 40, 50);
        x = g.matmul(x, untransposed).unwrap();
        let plain = constant(&mut g, "plain", x.rows(), x.cols());
        x = g.add(x, plain).unwrap();
        g.output("x", x);
        g
    }

    #[test]
    fn the_key_of_the_disk_cache_changes_with_the_packed_bytes() {
        let mut hash = Xxh3::new();
        let mut forms = HashSet::new();
        for precision in [Precision::Exact, Precision::Fast] {
            let target = Target::p150(Options {
                precision,
                ..Options::default()
            });
            let compiled = compile(&every_kind_of_weights(), Stages::Skip, target).unwrap();
            for buffer in &compiled.allocation.buffers {
                let Storage::Weights { constant, packing } = &buffer.storage else {
                    continue;
                };
                hash.update(&packing.pack(&constant.read().unwrap()));
                if let Packing::Matmul(weights) = packing {
                    forms.insert(weights.form);
                }
            }
        }
        assert_eq!(
            forms.len(),
            5,
            "a form of weights is not covered: {forms:?}"
        );
        let found = hash.digest128();
        assert!(
            found == PACKER,
            "weights are packed differently now, so set PACKER to {found:#034x}"
        );
    }
}
