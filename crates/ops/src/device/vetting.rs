//! Trying a card before it is trusted.
//!
//! Only the emulator has run the load macros, and the code that clears what another program left. So each kernel with
//! macros runs here as its plain twin, which must agree with the CPU, and then with them, which must change no bit.

use lensing_graph::{
    Accuracy, AttentionOptions, Backend, Capture, Constant, Cpu, Graph, Input, Matrix, Result,
    Shape, Stages, Tensor,
};
use lensing_runtime::{Device, probes};

use super::Tensix;
use crate::error::Error;
use crate::{Options, Precision};

/// Five tiles of keys make full and partial batches.
const OPERAND: Shape = Shape {
    rows: 160,
    cols: 128,
};
/// Of the root mean square. A sound card's error is far smaller.
const TOLERANCE: f32 = 0.05;

type Kernel = fn(&mut Graph, Tensor) -> Result<Tensor>;

const KERNELS: [(&str, Kernel); 2] = [
    ("norm", |g, x| {
        let weight = g.slice_rows(x, 0, 1)?;
        let bias = g.slice_rows(x, 32, 1)?;
        g.layer_norm(x, weight, bias, 1e-5)
    }),
    // Heads of one and of two tiles take different loops, and with a layer before them different exponentials.
    ("attention", |g, x| {
        let mut values = x;
        for heads in [4, 2].map(AttentionOptions::heads) {
            values = g.with_accuracy(Accuracy::Exact, |g| g.attention(x, x, values, heads))?;
            let queries = g.with_accuracy(Accuracy::Exact, |g| through_a_layer(g, x))?;
            values = g.attention(queries, x, values, heads)?;
        }
        Ok(values)
    }),
];

fn through_a_layer(g: &mut Graph, x: Tensor) -> Result<Tensor> {
    let shape = Shape::new(x.cols(), x.cols());
    let ones = (0..shape.elements()).map(|at| f32::from(at / shape.cols == at % shape.cols));
    let identity = g.constant(&Constant::new("identity", shape, ones.collect()));
    g.linear(x, identity, None)
}

/// Settles whether `device` uses load macros, and says in a few words each how they go wrong.
pub fn vet(device: &Device) -> Result<Vec<String>> {
    let options = Options {
        precision: Precision::Fast,
        ..Options::default()
    };
    let backend = Tensix::new(device.clone(), options);
    let has_macros = device.capabilities().load_macro;
    let mut differing = Vec::new();
    for (kernel, build) in KERNELS {
        let mut g = Graph::new();
        let x = g.input(OPERAND);
        let result = build(&mut g, x)?;
        g.output("result", result);

        let expected = run(Cpu::new().capture(&g, Stages::Skip)?)?;
        let plain = run(backend.capture_with(&g, Stages::Skip, false)?)?;
        let Some((plain, _)) = plain
            .zip(expected)
            .filter(|(plain, expected)| is_close(plain, expected))
        else {
            let device = device.name().to_owned();
            return Err(Error::Miscomputes { device, kernel }.into());
        };
        if has_macros {
            let found = run(backend.capture_with(&g, Stages::Skip, true)?)?;
            if !found.is_some_and(|found| bits(&found).eq(bits(&plain))) {
                differing.push(kernel);
            }
        }
    }
    let mut defects = Vec::new();
    if !differing.is_empty() {
        defects.push(format!(
            "differ from their plain twins in {}",
            differing.join(" and ")
        ));
    }
    if has_macros && !probes::delays_count_instructions(device).map_err(Error::from)? {
        defects.push("do not count their delays in instructions".to_owned());
    }
    device.settle_load_macros(has_macros && defects.is_empty());
    Ok(defects)
}

/// The result, unless wrong values have left attention's range.
fn run(mut capture: Box<dyn Capture>) -> Result<Option<Matrix>> {
    // Sixty-fourths from -2 to 2, which bf16 holds exactly, with no pattern that a tile would line up with.
    let values: Vec<_> = (0..OPERAND.elements() as u32)
        .map(|at| ((at * at).wrapping_mul(0x9E37_79B1) >> 24) as f32 / 64.0 - 2.0)
        .collect();
    match capture.run_unchecked(&[Input::Values(&values)], &mut |_| ()) {
        Err(lensing_graph::Error::Run(_)) => Ok(None),
        outcome => outcome?.take("result").map(Some),
    }
}

fn bits(matrix: &Matrix) -> impl Iterator<Item = u32> {
    matrix.values().iter().map(|value| value.to_bits())
}

fn is_close(found: &Matrix, expected: &Matrix) -> bool {
    let pairs = found.values().iter().zip(expected.values());
    let error: f32 = pairs
        .map(|(found, expected)| (found - expected).powi(2))
        .sum();
    let size: f32 = expected.values().iter().map(|value| value.powi(2)).sum();
    error <= TOLERANCE.powi(2) * size
}
