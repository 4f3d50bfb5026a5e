//! Running a model that was exported as ONNX.
//!
//! ```no_run
//! use lensing::onnx::{Array, Compiled, Onnx};
//! use lensing::{Device, Precision};
//!
//! let device = Device::open("emulator", Precision::Fast)?;
//! let mut net = Compiled::new(Onnx::open("model.onnx")?, &device);
//! let pixels = Array::floats(&[1, 3, 224, 224], vec![0.0; 3 * 224 * 224])?;
//! for (name, output) in net.run(&[pixels])? {
//!     println!("{name} {:?}: {:?}", output.dims(), output.to_floats());
//! }
//! # Ok::<(), lensing::Error>(())
//! ```
//!
//! [`Compare::onnx`] finds the first module that drifts. [`Program::graph`] is what [`Device::inspect`] and a
//! [`Profiler`](crate::Profiler) take.

use std::fmt;

use lensing_graph::{Accuracy, Capture, Matrix, Shape, Stages};
pub use lensing_import::{Array, Dim, Kind, Onnx, Port, Program, operators};
use lensing_model::Listener;

use crate::{Compare, Comparison, Device, Error, Result};

/// The accuracy that is called `device`, `exact` or `fp32`.
pub fn accuracy(name: &str) -> Result<Accuracy> {
    match name.to_lowercase().as_str() {
        "device" => Ok(Accuracy::Device),
        "exact" => Ok(Accuracy::Exact),
        "fp32" => Ok(Accuracy::Fp32),
        _ => Err(Error::input(format!(
            "there is no accuracy {name:?}; choose device, exact or fp32"
        ))),
    }
}

/// A model on a device. It is imported and captured for the shapes of its inputs, and again whenever those change.
pub struct Compiled {
    model: Onnx,
    device: Device,
    listener: Listener,
    captured: Option<(Program, Box<dyn Capture>)>,
}

impl Compiled {
    /// Nothing happens on `device` until the first run.
    pub fn new(model: Onnx, device: &Device) -> Self {
        Self {
            model,
            device: device.clone(),
            listener: Box::new(|_, _| ()),
            captured: None,
        }
    }

    /// Has `listener` told now and then which step is under way, in words for people, and what share of it is done.
    pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
        self.listener = Box::new(listener);
    }

    /// Imports and captures the model for inputs like these now, so that no run has to wait for that.
    pub fn warm_up(&mut self, inputs: &[Array]) -> Result<&Program> {
        self.model.check_kinds(inputs)?;
        // The old weights leave the device before the new ones come.
        let known = self
            .captured
            .take()
            .filter(|(program, _)| program.fits(inputs));
        let captured = match known {
            Some(known) => known,
            None => {
                (self.listener)("loading the model", 0.0);
                let program = self.model.import_for(inputs, Stages::Skip)?;
                let capture = self.device.capture(program.graph(), Stages::Skip)?;
                (program, capture)
            }
        };
        Ok(&self.captured.insert(captured).0)
    }

    /// The outputs with their names. `inputs` come in the order of [`Onnx::inputs`].
    pub fn run(&mut self, inputs: &[Array]) -> Result<Vec<(String, Array)>> {
        self.warm_up(inputs)?;
        let (program, capture) = self.captured.as_mut().expect("it has just been captured");
        let listener = &mut self.listener;
        program.run(&mut **capture, inputs, &mut |share| {
            listener("running the model", share)
        })
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({:?} on {})", self.model, self.device.name())
    }
}

/// The result of each module of `model` and its outputs, in the order in which they are computed, whatever they hold.
///
/// Fewer ops fuse than in a plain run, so it rounds more often.
pub fn stages(model: &Onnx, device: &Device, inputs: &[Array]) -> Result<Vec<(String, Array)>> {
    let program = model.import_for(inputs, Stages::Keep)?;
    program.stages(&mut *device.capture(program.graph(), Stages::Keep)?, inputs)
}

impl Compare {
    /// Runs an ONNX `model` on `inputs`. Its stages are the results of its modules, in PyTorch's shapes.
    pub fn onnx(&self, model: &Onnx, inputs: &[Array]) -> Result<Comparison> {
        let as_matrix = |(name, array): (String, Array)| {
            let values = array.to_floats();
            let cols = array.dims().last().copied().unwrap_or(1);
            let shape = Shape::new(values.len() / cols.max(1), cols);
            (name, Matrix::new(shape, values))
        };
        self.model(|device| {
            Ok(stages(model, device, inputs)?
                .into_iter()
                .map(as_matrix)
                .collect())
        })
    }
}
