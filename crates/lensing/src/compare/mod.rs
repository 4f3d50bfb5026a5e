//! Finding the first wrong layer.

mod dump;
mod each_op;
mod observer;
mod report;

use std::path::PathBuf;
use std::sync::Arc;

use lensing_graph::{Graph, Input, Matrix, Stages};
pub use report::{Comparison, Difference};

use self::observer::Observer;
use crate::{Device, Error, Precision, Result};

/// Holds what a device computes against the fp32 CPU reference, or against a dump from PyTorch.
///
/// ```
/// use lensing::graph::{Graph, Input, Shape};
/// use lensing::{Compare, Device, Precision};
///
/// let mut g = Graph::new();
/// let x = g.input(Shape::new(1, 3));
/// let y = g.gelu(x)?;
/// g.output("y", y);
///
/// let device = Device::open("emulator", Precision::Exact)?;
/// Compare::on(&device).graph(&g, &[Input::Values(&[0.5, 1.0, 2.0])])?.assert_close();
/// # Ok::<(), lensing::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Compare {
    device: Device,
    baseline: Baseline,
    limit: Option<f64>,
}

#[derive(Clone, Debug)]
enum Baseline {
    Reference,
    EachOp,
    Dump(PathBuf),
}

impl Compare {
    /// Compares each stage and output on `device` with the reference's. Errors add up from layer to layer.
    pub fn on(device: &Device) -> Self {
        Self {
            device: device.clone(),
            baseline: Baseline::Reference,
            limit: None,
        }
    }

    /// Compares every op instead, each run alone on the reference's inputs, so that only its own error shows.
    pub fn each_op(self) -> Self {
        Self {
            baseline: Baseline::EachOp,
            ..self
        }
    }

    /// Compares with the tensors of the same names in a safetensors or PyTorch file instead.
    ///
    /// A tensor there has its channels last, and any axes before them count as rows. If a safetensors file has the
    /// integers `NAME.rows`, its `NAME` holds only those rows.
    pub fn against(self, dump: impl Into<PathBuf>) -> Self {
        Self {
            baseline: Baseline::Dump(dump.into()),
            ..self
        }
    }

    /// The relative error above which a tensor drifts.
    ///
    /// The default is 0.001 on the CPU, 0.05 in `exact` and 0.1 in `fast`; for single ops it is 0.02 and 0.05.
    pub fn limit(self, limit: f64) -> Self {
        Self {
            limit: Some(limit),
            ..self
        }
    }

    /// Runs `graph` on `inputs`.
    pub fn graph(&self, graph: &Graph, inputs: &[Input<'_>]) -> Result<Comparison> {
        self.model(|device| {
            Ok(device
                .capture(graph, Stages::Keep)?
                .run(inputs, &mut |_| ())?
                .into_iter()
                .collect())
        })
    }

    /// Runs a whole model, of any number of graphs. `run` loads it on the device that it is given, and returns its stages.
    pub fn model(
        &self,
        run: impl Fn(&Device) -> Result<Vec<(String, Matrix)>>,
    ) -> Result<Comparison> {
        let limit = self.limit.unwrap_or(self.default_limit());
        if !(limit >= 0.0 && limit.is_finite()) {
            return Err(Error::input(format!(
                "the limit is {limit}; give a number from 0 up"
            )));
        }
        let observer = Arc::new(Observer::new(
            &self.device,
            matches!(self.baseline, Baseline::EachOp),
        ));
        let mut observed = self.device.clone();
        observed.backend = observer.clone();
        let stages = || run(&observed).map(|stages| observer.in_order(stages));
        let (against, differences, unmatched) = match &self.baseline {
            Baseline::Reference => {
                let mut reference = Device::open("cpu", Precision::Exact)?;
                reference.backend = Arc::new(Observer::new(&reference, false));
                let wanted = run(&reference)?;
                let (differences, unmatched) = pair(stages()?, wanted);
                ("the CPU reference".into(), differences, unmatched)
            }
            Baseline::EachOp => (
                "the CPU reference, op by op".into(),
                stages().map(|_| observer.ops())?,
                Vec::new(),
            ),
            Baseline::Dump(path) => {
                let dump = dump::Dump::open(path)?;
                let (differences, unmatched) = dump.pair(stages()?)?;
                (path.display().to_string(), differences, unmatched)
            }
        };
        if differences.is_empty() {
            return Err(Error::input(
                "there is nothing to compare; give the graph an output or a stage",
            ));
        }
        let device = self.device.name();
        let host_functions = observer.host_functions();
        Ok(Comparison {
            device,
            against,
            limit,
            differences,
            unmatched,
            host_functions,
        })
    }

    /// What [`Compare::limit`] is unless it is set.
    pub fn default_limit(&self) -> f64 {
        match (self.device.precision, &self.baseline) {
            (None, _) => 0.001,
            (Some(Precision::Exact), Baseline::EachOp) => 0.02,
            (Some(Precision::Exact), _) | (Some(Precision::Fast), Baseline::EachOp) => 0.05,
            (Some(Precision::Fast), _) => 0.1,
        }
    }
}

/// The differences between stages of one name, and the names that only one side has.
fn pair(
    got: Vec<(String, Matrix)>,
    mut wanted: Vec<(String, Matrix)>,
) -> (Vec<Difference>, Vec<String>) {
    let mut differences = Vec::new();
    let mut unmatched = Vec::new();
    for (name, got) in got {
        match wanted.iter().position(|(other, _)| *other == name) {
            Some(place) => {
                differences.push(Difference::between(name, &got, &wanted.remove(place).1))
            }
            None => unmatched.push(name),
        }
    }
    unmatched.extend(wanted.into_iter().map(|(name, _)| name));
    (differences, unmatched)
}
