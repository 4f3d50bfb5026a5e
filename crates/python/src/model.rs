//! Any model, with a method for each task.
//!
//! Each holds the model only for the device's part, so that other threads' resizing and enlarging overlap it.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use lensing::graph::{Matrix, Shape, Stages};
use lensing::locate::Question;
use lensing::model::{Exemplar, Phrases, Point, Prepared, Search, TaskKind};
use lensing::{AnyModel, Clicks, Error, ModelPool, Tiling};
use pyo3::prelude::*;

use crate::Device;
use crate::calls::{raise, wait_for};
use crate::image::Image;
use crate::results::{Features, Instances, Located, Ranking};

/// The task that Python calls `name`.
pub fn task(name: &str) -> PyResult<TaskKind> {
    let is_named = |task: &TaskKind| format!("{task:?}").eq_ignore_ascii_case(name);
    TaskKind::ALL
        .into_iter()
        .find(is_named)
        .ok_or_else(|| raise(Error::input(format!("there is no task {name:?}"))))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct QuestionFields {
    task: String,
    queries: Vec<String>,
    mode: String,
    temperature: f32,
    top_p: f32,
    repetition_penalty: f32,
    max_new_tokens: usize,
    seed: Option<u64>,
}

impl QuestionFields {
    fn question(self) -> lensing::Result<Question> {
        Ok(Question::new(self.task.parse()?, self.queries)
            .mode(self.mode.parse()?)
            .temperature(self.temperature)
            .top_p(self.top_p)
            .repetition_penalty(self.repetition_penalty)
            .max_new_tokens(self.max_new_tokens)
            .seed(self.seed.unwrap_or(Question::DEFAULT_SEED)))
    }
}

/// The text of `--tile`, and the overlap.
#[derive(FromPyObject)]
struct TileFields(String, Option<f32>);

impl TileFields {
    fn tiling(self) -> lensing::Result<Tiling> {
        Tiling::default().with(Some(self.0.parse()?), self.1)
    }
}

fn go_on_if(is_wanted: bool) -> ControlFlow<()> {
    if is_wanted {
        ControlFlow::Continue(())
    } else {
        ControlFlow::Break(())
    }
}

#[pyclass(frozen, module = "lensing._native")]
pub struct Model {
    model: Arc<ModelPool>,
    #[pyo3(get)]
    batch_size: usize,
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        tasks: Vec<String>,
        model: PathBuf,
        masks: Option<PathBuf>,
        size: Option<usize>,
        device: &Device,
    ) -> PyResult<Self> {
        let tasks = tasks
            .iter()
            .map(|name| task(name))
            .collect::<PyResult<Vec<_>>>()?;
        let device = device.0.clone();
        wait_for(py, move |_| {
            let mut model = AnyModel::load_with(&tasks, &model, masks.as_deref(), &device)?;
            if let Some(side) = size {
                model.set_size(side)?;
            }
            Ok(Self {
                batch_size: model.batch_size(),
                model: Arc::new(ModelPool::new([model])),
            })
        })
    }

    /// An exemplar is a box, whether it is positive, and the place of its phrase.
    fn segment(
        &self,
        image: Bound<'_, Image>,
        prompts: Vec<String>,
        exemplars: Vec<([f32; 4], bool, Option<usize>)>,
        threshold: Option<f32>,
        max_instances: Option<usize>,
        tiles: TileFields,
    ) -> PyResult<Vec<Instances>> {
        let exemplar = |(box_xyxy, positive, prompt_index)| Exemplar {
            box_xyxy,
            positive,
            prompt_index,
        };
        let exemplars = exemplars.into_iter().map(exemplar).collect();
        let phrases = Phrases {
            prompts,
            threshold,
            thresholds: Vec::new(),
            max_instances,
            exemplars,
        };
        let pixels = image.get().0.clone();
        self.run(image.py(), &[image], move |model, images, is_wanted| {
            let prompts = phrases.prompts(pixels.width(), pixels.height())?;
            let results = model
                .tiler(&pixels, &images[0], tiles.tiling()?)
                .watched(|_| go_on_if(is_wanted()))
                .segment(&prompts, Stages::Skip)?;
            Ok(results.iter().map(Instances::segmented).collect())
        })
    }

    /// `logits` are an earlier mask's, row by row.
    fn click(
        &self,
        image: Bound<'_, Image>,
        points: Vec<([f32; 2], bool)>,
        box_xyxy: Option<[f32; 4]>,
        candidates: bool,
        logits: Option<Vec<Vec<f32>>>,
    ) -> PyResult<Instances> {
        let mut clicks = Clicks::new();
        clicks.points = points
            .into_iter()
            .map(|(xy, positive)| Point { xy, positive })
            .collect();
        clicks.box_xyxy = box_xyxy;
        clicks.candidates = candidates;
        clicks.earlier_logits = logits.map(|rows| {
            Matrix::new(
                Shape::new(rows.len(), rows.first().map_or(0, Vec::len)),
                rows.concat(),
            )
        });
        self.run(image.py(), &[image], move |model, images, _| {
            let found =
                model
                    .lock(0)
                    .click_segmenter()?
                    .click(&images[0], &clicks, Stages::Skip)?;
            Ok(Instances::segmented(&found.finish()))
        })
    }

    fn detect(
        &self,
        image: Bound<'_, Image>,
        phrases: Vec<String>,
        threshold: f32,
        max_instances: Option<usize>,
        tiles: TileFields,
    ) -> PyResult<Vec<Instances>> {
        let search = Search {
            threshold,
            max_instances,
            ..Search::new(phrases)
        };
        let pixels = image.get().0.clone();
        self.run(image.py(), &[image], move |model, images, is_wanted| {
            let found = model
                .tiler(&pixels, &images[0], tiles.tiling()?)
                .watched(|_| go_on_if(is_wanted()))
                .detect(&search, Stages::Skip)?;
            Ok((0..found.phrases().len())
                .map(|phrase| Instances::detected(&found, phrase))
                .collect())
        })
    }

    /// After Ctrl-C, the device stops with the pass that it has begun, and nobody reads the result of None.
    fn locate(&self, image: Bound<'_, Image>, asked: QuestionFields) -> PyResult<Option<Located>> {
        let question = asked.question().map_err(raise)?;
        let pixels = image.get().0.clone();
        self.run(image.py(), &[image], move |model, images, is_wanted| {
            let answer =
                model
                    .lock(0)
                    .locator()?
                    .locate(&images[0], &question, Stages::Skip, is_wanted)?;
            Ok(answer.map(|answer| Located::new(answer.finish(), pixels)))
        })
    }

    fn classify(&self, py: Python<'_>, images: Vec<Bound<'_, Image>>) -> PyResult<Vec<Ranking>> {
        self.run(py, &images, |model, images, _| {
            Ok(model
                .lock(0)
                .classifier()?
                .classify(images, Stages::Skip)?
                .iter()
                .map(Ranking::new)
                .collect())
        })
    }

    fn embed(&self, py: Python<'_>, images: Vec<Bound<'_, Image>>) -> PyResult<Vec<Features>> {
        self.run(py, &images, |model, images, _| {
            Ok(model
                .lock(0)
                .embedder()?
                .embed(images, Stages::Skip)?
                .iter()
                .map(Features::new)
                .collect())
        })
    }
}

impl Model {
    /// Prepares `images` and does `work`, both without the GIL. `work` can ask whether it is still wanted.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        images: &[Bound<'_, Image>],
        work: impl FnOnce(&ModelPool, &[Prepared], &dyn Fn() -> bool) -> lensing::Result<T>
        + Send
        + 'static,
    ) -> PyResult<T> {
        let model = self.model.clone();
        let images: Vec<_> = images.iter().map(|image| image.get().0.clone()).collect();
        wait_for(py, move |is_wanted| {
            let images = images
                .iter()
                .map(|image| model.preparer().prepare(image))
                .collect::<lensing::Result<Vec<_>>>()?;
            work(&model, &images, is_wanted)
        })
    }
}
