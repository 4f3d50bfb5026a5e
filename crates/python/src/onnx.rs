//! An ONNX model, behind `lensing.compile`.

use std::path::PathBuf;

use lensing::graph::Stages;
use lensing::onnx::{self, Array, Compiled, Kind};
use lensing::{Compare, Error, Precision, Profiler};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::Device;
use crate::calls::{Shared, raise, wait_for};

/// NumPy's name for its type, its shape, and its elements in row-major order.
type Given = (String, Vec<usize>, PyBackedBytes);
/// The same, after a name.
type Named = (String, &'static str, Vec<usize>, Vec<u8>);
/// An op with its module, its error, and the part of that which the rounding of its inputs explains.
type OpError = (String, f64, Option<f64>);
/// A launch's layer, kernel and predicted seconds.
type Launch = (String, String, f64);

fn arrays(given: Vec<Given>) -> PyResult<Vec<Array>> {
    let array = |(format, dims, bytes): Given| match format.as_str() {
        "float32" => Array::floats(&dims, bytemuck::pod_collect_to_vec(&bytes)),
        "int64" => Array::ints(&dims, bytemuck::pod_collect_to_vec(&bytes)),
        "bool" => Array::bools(&dims, bytes.iter().map(|&byte| byte != 0).collect()),
        _ => Err(Error::input(format!(
            "an input holds {format}; give floats, integers or booleans"
        ))),
    };
    given
        .into_iter()
        .map(array)
        .collect::<Result<_, _>>()
        .map_err(raise)
}

fn named(results: Vec<(String, Array)>) -> Vec<Named> {
    let each = |(name, array): (String, Array)| {
        let format = match array.kind() {
            Kind::Float => "float32",
            Kind::Int => "int64",
            Kind::Bool => "bool",
        };
        (name, format, array.dims().to_vec(), array.to_bytes())
    };
    results.into_iter().map(each).collect()
}

#[pyclass(frozen, module = "lensing._native")]
pub struct Onnx {
    model: onnx::Onnx,
    device: lensing::Device,
    compiled: Shared<Compiled>,
}

#[pymethods]
impl Onnx {
    /// Messages call it `name`.
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        name: String,
        accuracy: Vec<(String, String)>,
        device: &Device,
    ) -> PyResult<Self> {
        let device = device.0.clone();
        wait_for(py, move |_| {
            let mut model = onnx::Onnx::open(path)?.named(name);
            for (module, name) in accuracy {
                model = model.with_accuracy(module, onnx::accuracy(&name)?);
            }
            let compiled = Shared::new(Compiled::new(model.clone(), &device));
            Ok(Self {
                model,
                device,
                compiled,
            })
        })
    }

    #[staticmethod]
    fn operators() -> Vec<&'static str> {
        onnx::operators()
    }

    #[getter]
    fn inputs(&self) -> Vec<String> {
        self.model
            .inputs()
            .iter()
            .map(|port| port.name.clone())
            .collect()
    }

    /// The errors above which a stage and a single op drift.
    #[getter]
    fn limits(&self) -> (f64, f64) {
        let compare = Compare::on(&self.device);
        (compare.default_limit(), compare.each_op().default_limit())
    }

    fn warm_up(&self, py: Python<'_>, inputs: Vec<Given>) -> PyResult<()> {
        let (compiled, inputs) = (self.compiled.clone(), arrays(inputs)?);
        wait_for(py, move |_| compiled.lock().warm_up(&inputs).map(drop))
    }

    fn run(&self, py: Python<'_>, inputs: Vec<Given>) -> PyResult<Vec<Named>> {
        let (compiled, inputs) = (self.compiled.clone(), arrays(inputs)?);
        wait_for(py, move |_| compiled.lock().run(&inputs).map(named))
    }

    /// The results of its modules and its outputs, in the order in which they are computed. NaN is let through.
    fn stages(&self, py: Python<'_>, inputs: Vec<Given>, on_cpu: bool) -> PyResult<Vec<Named>> {
        let (model, mut device, inputs) =
            (self.model.clone(), self.device.clone(), arrays(inputs)?);
        wait_for(py, move |_| {
            if on_cpu {
                device = lensing::Device::open("cpu", Precision::Exact)?;
            }
            onnx::stages(&model, &device, &inputs).map(named)
        })
    }

    fn each_op(&self, py: Python<'_>, inputs: Vec<Given>) -> PyResult<Vec<OpError>> {
        let (model, device, inputs) = (self.model.clone(), self.device.clone(), arrays(inputs)?);
        wait_for(py, move |_| {
            let ops = Compare::on(&device)
                .each_op()
                .onnx(&model, &inputs)?
                .differences;
            Ok(ops
                .into_iter()
                .map(|op| (op.name, op.error, op.from_inputs))
                .collect())
        })
    }

    /// The predicted seconds in all, each launch, and the summary as text.
    fn profile(
        &self,
        py: Python<'_>,
        shapes: Vec<Vec<usize>>,
        precision: String,
    ) -> PyResult<(f64, Vec<Launch>, String)> {
        let (model, device) = (self.model.clone(), self.device.name());
        wait_for(py, move |_| {
            // A card is held by the model itself.
            let board = if device.starts_with("emulator") {
                &device
            } else {
                "emulator"
            };
            let program = model.import(&shapes, Stages::Skip)?;
            let profile = Profiler::open(board, precision.parse()?, None)?
                .profile("model", program.graph())?;
            let ops = profile.ops.iter();
            let launches = ops.map(|op| {
                (
                    op.layer.clone(),
                    op.kernel.clone(),
                    op.predicted.as_secs_f64(),
                )
            });
            Ok((
                profile.predicted.total().as_secs_f64(),
                launches.collect(),
                profile.summary(),
            ))
        })
    }
}
