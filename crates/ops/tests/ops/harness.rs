//! Runs a small graph on both backends and compares. Padding is NaN, and guard bytes follow every tensor.

use std::sync::Arc;

use lensing_graph::{
    Accuracy, Backend, Capture, Constant, Cpu, Graph, Input, Matrix, PlannedOp, Result, Shape,
    Stages, Tensor,
};
use lensing_ops::{Options, Precision, Tensix};
use lensing_runtime::Device;

/// What rounding a result to bf16 costs, with room to spare.
pub const BF16: f32 = 2.5e-3;

pub fn open_device() -> Device {
    Device::open(lensing_emulator::open_for_test()).unwrap()
}

enum Data {
    Values(Vec<f32>),
    Indices(Vec<u32>),
}

impl Data {
    fn as_input(&self) -> Input<'_> {
        match self {
            Self::Values(values) => Input::Values(values),
            Self::Indices(rows) => Input::Indices(rows),
        }
    }
}

/// A graph under construction, with seeded values for its inputs.
pub struct Case {
    pub g: Graph,
    pub rng: fastrand::Rng,
    data: Vec<Data>,
    /// Whether operands and the result pass through L1, and not straight from and to DRAM.
    in_l1: bool,
}

fn to_bf16(value: f32) -> f32 {
    f32::from_bits((value.to_bits() + 0x8000) & 0xFFFF_0000)
}

impl Case {
    pub fn new(in_l1: bool) -> Self {
        Self {
            g: Graph::new(),
            rng: fastrand::Rng::with_seed(7),
            data: Vec::new(),
            in_l1,
        }
    }

    /// Close to normal, with unit variance.
    pub fn noise(&mut self, count: usize) -> Vec<f32> {
        (0..count)
            .map(|_| (0..3).map(|_| self.rng.f32() * 2.0 - 1.0).sum())
            .collect()
    }

    fn feed(&mut self, shape: Shape, values: Vec<f32>) -> Tensor {
        self.data.push(Data::Values(values));
        let x = self.g.input(shape);
        if !self.in_l1 {
            return x;
        }
        // A second reader keeps the copy from being fused away.
        let copy = self.g.affine(x, 1.0, 0.0).unwrap();
        self.g.stage("copy", copy);
        copy
    }

    /// An input of these values, rounded so that the reference sees what the device does.
    pub fn input_of(
        &mut self,
        rows: usize,
        cols: usize,
        values: impl IntoIterator<Item = f32>,
    ) -> Tensor {
        self.feed(
            Shape::new(rows, cols),
            values.into_iter().map(to_bf16).collect(),
        )
    }

    pub fn input(&mut self, rows: usize, cols: usize) -> Tensor {
        let values = self.noise(rows * cols);
        self.input_of(rows, cols, values)
    }

    /// An fp32 input, evenly spread from `low` to `high`.
    pub fn wide_input(&mut self, rows: usize, cols: usize, low: f32, high: f32) -> Tensor {
        let values = (0..rows * cols)
            .map(|_| low + self.rng.f32() * (high - low))
            .collect();
        self.in_fp32(|case| case.feed(Shape::new(rows, cols), values))
    }

    pub fn indices(&mut self, count: usize, limit: usize) -> Tensor {
        self.data.push(Data::Indices(
            (0..count).map(|_| self.rng.u32(..limit as u32)).collect(),
        ));
        self.g.index_input(count, limit)
    }

    /// Weights that keep a matmul's variance.
    pub fn weights(&mut self, rows: usize, cols: usize) -> Constant {
        let values = self
            .noise(rows * cols)
            .into_iter()
            .map(|value| value / (cols as f32).sqrt());
        Constant::new("weights", Shape::new(rows, cols), values.collect())
    }

    /// `x` through a linear layer whose weights are the identity.
    pub fn unchanged_by_a_layer(&mut self, x: Tensor) -> Result<Tensor> {
        let size = x.cols();
        let ones = (0..size * size).map(|at| f32::from(at / size == at % size));
        let identity = Constant::new("identity", Shape::new(size, size), ones.collect());
        self.g.with_accuracy(Accuracy::Exact, |g| {
            let identity = g.constant(&identity);
            g.linear(x, identity, None)
        })
    }

    pub fn constant(&mut self, rows: usize, cols: usize) -> Tensor {
        let values = self.noise(rows * cols).into_iter().map(to_bf16).collect();
        self.g
            .constant(&Constant::new("constant", Shape::new(rows, cols), values))
    }

    pub fn in_fp32<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let mut g = std::mem::take(&mut self.g);
        let built = g.with_accuracy(Accuracy::Fp32, |scoped| {
            std::mem::swap(scoped, &mut self.g);
            let built = build(self);
            std::mem::swap(scoped, &mut self.g);
            built
        });
        self.g = g;
        built
    }

    fn run(&self, backend: &dyn Backend) -> Result<Matrix> {
        self.replay(&mut backend.capture(&self.g, Stages::Skip)?)
    }

    pub fn replay(&self, capture: &mut Box<dyn Capture>) -> Result<Matrix> {
        let inputs: Vec<_> = self.data.iter().map(Data::as_input).collect();
        capture.run(&inputs, &mut |_| ())?.take("result")
    }
}

pub struct Bench {
    pub device: Device,
    pub precision: Precision,
}

impl Bench {
    pub fn new() -> Self {
        Self {
            device: open_device(),
            precision: Precision::Exact,
        }
    }

    /// The result's relative error must be within `tolerance`, and no element's many times worse. Zero asks for equality.
    pub fn check(
        &self,
        name: impl std::fmt::Debug,
        tolerance: f32,
        build: impl Fn(&mut Case) -> Result<Tensor>,
    ) {
        for in_l1 in [false, true] {
            let what = format!(
                "{name:?}, {:?}, in {}",
                self.precision,
                if in_l1 { "L1" } else { "DRAM" }
            );
            let mut case = Case::new(in_l1);
            let mut result = build(&mut case).unwrap();
            if in_l1 {
                result = case
                    .g
                    .gather_rows(result, (0..result.rows() as u32).collect::<Arc<_>>())
                    .unwrap();
            }
            case.g.output("result", result);
            let options = Options {
                precision: self.precision,
                guarded: true,
                spilled: !in_l1,
                ..Options::default()
            };
            let found = case.run(&Tensix::new(self.device.clone(), options));
            let found = found.unwrap_or_else(|error| panic!("{what}: {error}"));
            compare(&what, &found, &case.run(&Cpu::new()).unwrap(), tolerance);
        }
    }
}

/// The launches that a graph with this one result becomes.
pub fn launches(
    precision: Precision,
    build: impl Fn(&mut Case) -> Result<Tensor>,
) -> Vec<PlannedOp> {
    let mut case = Case {
        g: Graph::new(),
        rng: fastrand::Rng::with_seed(7),
        data: Vec::new(),
        in_l1: false,
    };
    let result = build(&mut case).unwrap();
    case.g.output("result", result);
    let backend = Tensix::new(
        open_device(),
        Options {
            precision,
            ..Options::default()
        },
    );
    backend.capture(&case.g, Stages::Skip).unwrap().plan().ops
}

/// The error with which the device refuses to capture or to run a graph with this one result.
pub fn refusal(
    device: &Device,
    build: impl Fn(&mut Case) -> Result<Tensor>,
) -> lensing_graph::Error {
    let mut case = Case::new(false);
    let result = build(&mut case).unwrap();
    case.g.output("result", result);
    case.run(&Tensix::new(device.clone(), Options::default()))
        .unwrap_err()
}

fn root_mean_square(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f64;
    (values.map(|value| f64::from(value).powi(2)).sum::<f64>() / count).sqrt() as f32
}

pub fn compare(what: &str, found: &Matrix, expected: &Matrix, tolerance: f32) {
    const OUTLIER: f32 = 10.0;
    assert_eq!(found.shape(), expected.shape(), "{what}");
    let pairs = || found.values().iter().zip(expected.values());
    let typical = root_mean_square(expected.values().iter().copied());
    for (at, (found_value, expected_value)) in pairs().enumerate() {
        let (row, col) = (at / found.shape().cols, at % found.shape().cols);
        let close = (found_value - expected_value).abs()
            <= OUTLIER * tolerance * typical.max(expected_value.abs());
        assert!(
            close,
            "{what}: {found_value} at ({row}, {col}) should be {expected_value}"
        );
    }
    let error = root_mean_square(pairs().map(|(found, expected)| found - expected));
    println!("{what}: {:.2e}", error / typical);
    assert!(
        error <= tolerance * typical,
        "{what}: the relative error is {:.2e}",
        error / typical
    );
}

/// Seeded sizes from 1 to `max`.
pub fn random_sizes<const N: usize>(seed: u64, count: usize, max: [usize; N]) -> Vec<[usize; N]> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count)
        .map(|_| max.map(|max| rng.usize(1..=max)))
        .collect()
}
