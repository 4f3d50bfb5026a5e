//! Each kernel, and a whole model, on a device and on the emulator. They must give the same bits.

use lensing_graph::ir::Nodes;
use lensing_graph::{
    AttentionBias, AttentionOptions, Constant, Conv, Graph, Grid, Input, Matrix, Shape, Stages,
    Tensor,
};
use lensing_runtime::ChipLayout;
use lensing_runtime::health::Finding;

use super::selftest::{Session, Stopped};
use crate::{Device, Image, Precision, Prompt, Result, Sam3};

/// Named results, in the order in which they were computed.
type Results = Vec<(String, Matrix)>;
/// Computes from three inputs of [`OPERAND`].
type Kernel = fn(&mut Graph, [Tensor; 3]) -> lensing_graph::Result<Tensor>;

/// Ragged in its rows, and enough to give many Tensix cores work.
const OPERAND: Shape = Shape {
    rows: 300,
    cols: 128,
};
/// What a kernel's index input gets, if it adds one. Six rows from there lie in two tiles.
const PLACE: u32 = 29;

const KERNELS: [(&str, Kernel); 14] = [
    ("gather", |g, [x, ..]| {
        g.gather_rows(x, (0..x.rows() as u32).rev().collect::<Vec<_>>())
    }),
    ("shuffle", |g, [x, ..]| g.transpose(x)),
    ("map", |g, [x, y, _]| {
        g.mul(x, y).and_then(|product| g.gelu(product))
    }),
    ("matmul", |g, [x, y, _]| g.linear(x, y, None)),
    ("norm", |g, [x, weight, bias]| {
        let weight = g.slice_rows(weight, 0, 1)?;
        let bias = g.slice_rows(bias, 0, 1)?;
        g.layer_norm(x, weight, bias, 1e-5)
    }),
    ("attention", |g, [q, k, v]| {
        g.attention(q, k, v, AttentionOptions::heads(2))
    }),
    ("top_k", |g, [x, ..]| Ok(g.top_k(x, 20)?.values)),
    ("index", |g, [x, scores, _]| {
        let scores = g.slice_rows(scores, 0, 1)?;
        let best = g.top_k(scores, 20)?;
        g.take_rows(x, best.indices)
    }),
    ("select", |g, [x, ..]| {
        g.gather_rows(
            x,
            (0..16 * x.rows() as u32)
                .map(|row| row / 16)
                .collect::<Vec<_>>(),
        )
    }),
    ("splice", |g, [x, y, _]| {
        let rows = g.slice_rows(y, 0, 6)?;
        let at = g.index_input(1, PLACE as usize + 1);
        g.put_rows(x, rows, at)
    }),
    ("spread", |g, [q, k, biases]| {
        let (height, width) = (15, 20);
        let bias = AttentionBias::RowAndColumn {
            grid: Grid { height, width },
            by_row: g.slice_columns(biases, 0, 2 * height)?,
            by_column: g.slice_columns(biases, 50, 2 * width)?,
        };
        g.attention(q, k, k, AttentionOptions::heads(2).bias(bias))
    }),
    ("relative", |g, [q, k, _]| {
        let (height, width) = (15, 20);
        let [by_row, by_column] = [height, width].map(|length| {
            let shape = Shape::new(2 * length - 1, q.cols() / 2);
            g.constant(&Constant::new(
                "table",
                shape,
                operand(4)[..shape.elements()].to_vec(),
            ))
        });
        let bias = g.relative_bias(q, Grid { height, width }, by_row, by_column)?;
        g.attention(q, k, k, AttentionOptions::heads(2).bias(bias))
    }),
    ("stencil", |g, [x, ..]| {
        let conv = Conv {
            grid: Grid {
                height: 15,
                width: 20,
            },
            kernel: 3,
            stride: 1,
            padding: 1,
        };
        let shape = Shape::new(x.cols(), 9);
        let weights = Constant::new("weights", shape, operand(4)[..shape.elements()].to_vec());
        let filtered = g.grouped_conv(x, &weights, None, conv, x.cols())?;
        g.max_pool(filtered, conv)
    }),
    ("gemv", |g, [x, ..]| {
        let rows = g.slice_rows(x, 0, 6)?;
        let weights = g.constant(&Constant::new("weights", OPERAND, operand(4)));
        g.linear(rows, weights, None)
    }),
];

/// The emulator has the device's Tensix cores and DRAM banks.
pub(super) fn compare_all(session: &mut Session) -> Result<(), Stopped> {
    let device = session.device.clone();
    let layout = ChipLayout {
        grid: device.grid(),
        banks: device.dram_banks(),
    };
    let emulator =
        match lensing_runtime::Device::open(lensing_emulator::open_as("emulator", layout)) {
            Ok(emulator) => emulator,
            Err(error) => return session.note(Finding::bad("emulator", error)),
        };
    let mut check = |subject, precision, run: &dyn Fn(&Device) -> Result<Results>| {
        let run = |on: &lensing_runtime::Device| {
            run(&Device::on(on.clone(), precision)).map_err(|error| error.to_string())
        };
        session.judge(
            subject,
            run(&device).and_then(|found| compare(&found, &run(&emulator)?)),
        )
    };
    for (subject, kernel) in KERNELS {
        check(subject, Precision::Exact, &|device| {
            run_kernel(device, kernel)
        })?;
    }
    check("mini", Precision::Exact, &run_mini)?;
    check("mini fast", Precision::Fast, &run_mini)
}

/// Bytes with no pattern that a tile would line up with.
pub(super) fn noise(seed: u32, count: usize) -> impl Iterator<Item = u8> {
    (0..count as u32)
        .map(move |index| ((index + seed).wrapping_pow(2).wrapping_mul(0x9E37_79B1) >> 24) as u8)
}

fn operand(seed: u32) -> Vec<f32> {
    noise(seed << 20, OPERAND.elements())
        .map(|byte| f32::from(byte) / 64.0 - 2.0)
        .collect()
}

fn graph_of(kernel: Kernel) -> Result<Graph> {
    let mut g = Graph::new();
    let operands = [(); 3].map(|()| g.input(OPERAND));
    let result = kernel(&mut g, operands)?;
    g.output("result", result);
    Ok(g)
}

fn run_kernel(device: &Device, kernel: Kernel) -> Result<Results> {
    let g = graph_of(kernel)?;
    let values = [1, 2, 3].map(operand);
    let inputs = values
        .iter()
        .map(|values| Input::Values(values))
        .chain([Input::Indices(&[PLACE])]);
    let inputs: Vec<_> = inputs.take(g.inputs().len()).collect();
    Ok(device
        .capture(&g, Stages::Skip)?
        .run(&inputs, &mut |_| ())?
        .into_iter()
        .collect())
}

fn run_mini(device: &Device) -> Result<Results> {
    const SIDE: usize = 64;
    let image = Image::from_rgb(SIDE as _, SIDE as _, noise(0, 3 * SIDE * SIDE).collect())?;
    let found = Sam3::load("mini", device)?
        .segment_with_stages(&image, Prompt::new("car").threshold(0.0))?;
    Ok(found.stages().to_vec())
}

/// Says how much agrees, or where the first result differs.
fn compare(found: &Results, expected: &Results) -> Result<String, String> {
    for ((name, found), (_, expected)) in found.iter().zip(expected) {
        let pairs = found.values().iter().zip(expected.values()).enumerate();
        let mut differing =
            pairs.filter(|(_, (found, expected))| found.to_bits() != expected.to_bits());
        if let Some((at, (value, wanted))) = differing.next() {
            let count = 1 + differing.count();
            let Shape { rows, cols } = found.shape();
            return Err(format!(
                "{name} differs from the emulator's in {count} of {rows}x{cols} values, first at ({}, {}): \
                 {value} ({:#010x}) for {wanted} ({:#010x})",
                at / cols,
                at % cols,
                value.to_bits(),
                wanted.to_bits()
            ));
        }
    }
    let values: usize = expected
        .iter()
        .map(|(_, result)| result.values().len())
        .sum();
    Ok(format!("{values} values have the emulator's bits"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_launches_its_kernel() {
        let device = Device::open("emulator", Precision::Exact).unwrap();
        for (name, kernel) in KERNELS {
            let plan = device.inspect(&graph_of(kernel).unwrap()).unwrap();
            assert!(
                plan.ops.iter().any(|op| op.kernel == name),
                "{name}: {plan:?}"
            );
        }
    }
}
