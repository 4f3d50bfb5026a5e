//! A type for each task, whose calls take an image and return a finished result.

mod classifier;
mod detector;
mod embedder;
mod locator;
mod segmenter;
mod tracker;

pub use classifier::Classifier;
pub use detector::Detector;
pub use embedder::Embedder;
use lensing_graph::Grid;
use lensing_model::Prepared;
pub use locator::Locator;
pub use segmenter::{Sam3, Segmenter};
pub use tracker::{TrackedVideo, Tracker};

use crate::{AnyModel, Image, Result};

/// What each of these types has, since it holds an [`AnyModel`].
macro_rules! shared_methods {
    ($($model:ident),*) => {$(
        impl $model {
            /// Moves the weights to the device now, so that no call has to wait for that.
            pub fn warm_up(&mut self) -> Result<()> {
                self.0.warm_up()
            }

            /// What the device runs for a typical call, under the name of each capture.
            pub fn plans(&self) -> Result<Vec<(String, lensing_graph::Plan)>> {
                self.0.plans()
            }

            /// Has `listener` told now and then which step is under way, in words for people, and what share of it is done.
            pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
                self.0.on_progress(listener);
            }
        }

        impl From<$model> for AnyModel {
            fn from(model: $model) -> Self {
                model.0
            }
        }
    )*};
}

shared_methods!(Classifier, Detector, Embedder, Locator, Segmenter, Tracker);

/// The size of a model that brings every image to one, and else an empty one.
fn input_size(model: &AnyModel) -> Grid {
    model.input_size().unwrap_or(Grid::square(0))
}

/// The results of `run` for all `images`, of which only one batch is prepared at a time.
fn in_batches<T>(
    model: &mut AnyModel,
    images: &[Image],
    run: impl Fn(&mut AnyModel, &[Prepared]) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let preparer = model.preparer();
    let mut results = Vec::new();
    for batch in images.chunks(model.batch_size()) {
        let prepared: Result<Vec<_>> = batch.iter().map(|image| preparer.prepare(image)).collect();
        results.extend(run(model, &prepared?)?);
    }
    Ok(results)
}
