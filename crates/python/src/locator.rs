//! LocateAnything.

use std::path::PathBuf;

use lensing::locate::{self, Preparer, Question};
use pyo3::prelude::*;

use crate::Device;
use crate::calls::{Shared, wait_for};
use crate::image::{Drawn, Image};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Asked {
    task: String,
    queries: Vec<String>,
    mode: String,
    temperature: f32,
    top_p: f32,
    repetition_penalty: f32,
    max_new_tokens: usize,
    seed: Option<u64>,
}

#[derive(IntoPyObject)]
struct Located {
    boxes: Vec<(String, [f32; 4])>,
    points: Vec<(String, [f32; 2])>,
    text: String,
    output_ids: Vec<u32>,
    forward_passes: usize,
    fallbacks: usize,
    malformed_boxes: usize,
    truncated: bool,
    seed: u64,
    warnings: Vec<String>,
    /// The image as the model saw it, and what an overlay draws on that.
    image: Image,
    drawn: Vec<Drawn>,
}

#[pyclass(frozen, module = "lensing._native")]
pub struct Locator {
    model: Shared<lensing::Locator>,
    preparer: Preparer,
}

#[pymethods]
impl Locator {
    #[classattr]
    const DEFAULT_MODEL: &'static str = lensing::Locator::DEFAULT_MODEL;

    #[new]
    fn new(py: Python<'_>, model: PathBuf, device: &Device) -> PyResult<Self> {
        let device = device.0.clone();
        let model = wait_for(py, move |_| lensing::Locator::load(model, &device))?;
        Ok(Self { preparer: model.preparer(), model: Shared::new(model) })
    }

    /// After Ctrl-C, the device stops with the pass that it has begun, and nobody reads the result of None.
    fn locate(&self, image: &Bound<'_, Image>, asked: Asked) -> PyResult<Option<Located>> {
        let (model, preparer, pixels) = (self.model.clone(), self.preparer.clone(), image.get().0.clone());
        wait_for(image.py(), move |is_wanted| {
            let (question, seen) = (asked.question()?, pixels.over_white());
            let prepared = preparer.prepare(&seen)?;
            Ok(model.lock().run(&prepared, &question, is_wanted)?.map(|answer| Located::new(answer, seen)))
        })
    }
}

impl Asked {
    fn question(self) -> lensing::Result<Question> {
        let question = Question::new(self.task.parse()?, self.queries).mode(self.mode.parse()?);
        let question = question.temperature(self.temperature).top_p(self.top_p).max_new_tokens(self.max_new_tokens);
        Ok(self.seed.into_iter().fold(question.repetition_penalty(self.repetition_penalty), Question::seed))
    }
}

impl Located {
    fn new(answer: locate::Answer, image: lensing::Image) -> Self {
        let annotations = locate::annotations(&image, &answer, &mut Vec::new()).into_iter();
        Self {
            drawn: annotations.map(|drawn| (drawn.label, drawn.group, drawn.box_xyxy, None)).collect(),
            image: Image(image),
            warnings: answer.warnings(),
            boxes: answer.boxes.into_iter().map(|found| (found.label, found.box_xyxy)).collect(),
            points: answer.points.into_iter().map(|found| (found.label, found.xy)).collect(),
            text: answer.text,
            output_ids: answer.output_ids,
            forward_passes: answer.forward_passes,
            fallbacks: answer.fallbacks,
            malformed_boxes: answer.malformed_boxes,
            truncated: answer.truncated,
            seed: answer.seed,
        }
    }
}
