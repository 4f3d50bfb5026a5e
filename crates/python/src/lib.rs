//! `lensing._native`, which trades only in bytes, numbers and strings. The Python package makes arrays of them.
//!
//! `python/lensing/_native.pyi` gives the types.

#![forbid(unsafe_code)]

mod calls;
mod image;
mod model;
mod onnx;
mod results;
mod track;

use pyo3::prelude::*;

/// Something that runs models.
#[pyclass(frozen, weakref, module = "lensing._native")]
struct Device(lensing::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, name: String, precision: String) -> PyResult<Self> {
        calls::wait_for(py, move |_| {
            lensing::Device::open(&name, precision.parse()?)
        })
        .map(Self)
    }

    #[getter]
    fn name(&self) -> String {
        self.0.name()
    }
}

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;
    use pyo3::types::PyCFunction;

    #[pymodule_export]
    use crate::{
        Device,
        calls::{DeviceError, Error, ModelError},
        image::{Image, ReadOptions},
        model::Model,
        onnx::Onnx,
        track::Video,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// After an unhandled Ctrl-C Python ends by the signal, and C's `exit` never runs.
    #[pymodule_init]
    fn wait_for_cards_at_exit(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        let wait = PyCFunction::new_closure(py, None, None, |_, _| lensing::wait_for_cards())?;
        py.import("atexit")?.call_method1("register", (wait,))?;
        Ok(())
    }

    /// The model that does `task` unless another is named.
    #[pyfunction]
    fn default_model(task: &str) -> PyResult<&'static str> {
        crate::model::task(task).map(lensing::default_model)
    }

    /// Runs the `lensing` command.
    #[pyfunction]
    fn run(py: Python<'_>, command_line: Vec<OsString>) -> u8 {
        py.detach(|| lensing_cli::run(command_line))
    }
}
