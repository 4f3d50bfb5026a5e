//! Pixels, tokens and example boxes in the form that the graphs take.

use lensing_graph::layers::WindowOrder;
use lensing_graph::{Input, MASKED, Matrix, Shape};
use lensing_media::{Image, Levels};
use lensing_model::{Example, Prepared};

use crate::Config;
use crate::network::ROW_MULTIPLE;
use crate::tokenizer::PADDING;

fn levels() -> Levels {
    Levels::new(|level, _| (f32::from(level) * (1.0 / 255.0) - 0.5) / 0.5)
}

/// The `pixels` stage of a resized image.
pub fn pixels(resized: &Image) -> Matrix {
    Matrix::new(
        Shape::new(resized.rgb().len() / 3, 3),
        levels().pixels(resized),
    )
}

/// One row for each patch of a resized image, in window order. A row is channel by channel, as the weight is.
///
/// `values` is only reused as memory.
pub fn patches(resized: &Image, config: &Config, values: Vec<f32>) -> Vec<f32> {
    let vit = config.vit();
    let order = WindowOrder::new(config.grid(), vit.window_size).windowed();
    levels().listed_patches(resized, vit.patch_size, &order, values)
}

/// A prompt's real tokens, and after them padding.
pub struct PromptTokens {
    pub values: Vec<f32>,
    pub key_mask: Vec<f32>,
}

impl PromptTokens {
    /// `text` has a row for each of `ids`. Attention does not care where a key lies, so their padding is left out.
    pub fn new(ids: &[u32], text: &Matrix, geometry: &Matrix) -> Self {
        let width = text.shape().cols;
        let words = (0..ids.len()).filter(|&place| ids[place] != PADDING);
        let mut values: Vec<f32> = words.flat_map(|place| text.row(place)).copied().collect();
        values.extend(geometry.values());
        let mut key_mask = vec![0.0; values.len() / width];
        key_mask.resize(key_mask.len().next_multiple_of(ROW_MULTIPLE), MASKED);
        values.resize(key_mask.len() * width, 0.0);
        Self { values, key_mask }
    }

    /// With the padding.
    pub fn count(&self) -> usize {
        self.key_mask.len()
    }

    /// The first inputs of each graph that reads one prompt.
    pub fn inputs(&self) -> [Input<'_>; 2] {
        [Input::Values(&self.values), Input::Values(&self.key_mask)]
    }
}

/// What the decoder takes: the tokens of `prompts`, their key mask, and for each a row of weights that takes its mean.
pub fn decoder_inputs(prompts: &[&PromptTokens]) -> [Vec<f32>; 3] {
    let [mut values, mut key_mask, mut mean_weights] = [const { Vec::new() }; 3];
    for (place, prompt) in prompts.iter().enumerate() {
        values.extend(&prompt.values);
        key_mask.extend(&prompt.key_mask);
        let real = prompt.key_mask.iter().filter(|&&mask| mask == 0.0).count();
        let mut row = vec![0.0; prompts.len() * prompt.count()];
        row[place * prompt.count()..][..real].fill(1.0 / real as f32);
        mean_weights.extend(row);
    }
    [values, key_mask, mean_weights]
}

/// What the geometry encoder takes.
pub struct ExampleInputs {
    boxes_cxcywh: Vec<f32>,
    roi_weights: Vec<f32>,
    labels: Vec<u32>,
}

impl ExampleInputs {
    pub fn new(examples: &[Example], image: &Prepared, config: &Config) -> Self {
        let (width, height) = (image.width() as f32, image.height() as f32);
        let relative = |example: &Example| {
            let [x0, y0, x1, y1] = example.box_xyxy;
            [
                (x0 + x1) / 2.0 / width,
                (y0 + y1) / 2.0 / height,
                (x1 - x0) / width,
                (y1 - y0) / height,
            ]
        };
        let boxes: Vec<[f32; 4]> = examples.iter().map(relative).collect();
        let side = config.vit().side();
        let bins = config.geometry.roi_size;
        Self {
            roi_weights: boxes
                .iter()
                .flat_map(|&cxcywh| roi_weights(cxcywh, side, bins))
                .collect(),
            boxes_cxcywh: boxes.into_flattened(),
            labels: examples
                .iter()
                .map(|example| example.positive.into())
                .collect(),
        }
    }

    pub fn inputs(&self) -> [Input<'_>; 3] {
        [
            Input::Values(&self.boxes_cxcywh),
            Input::Values(&self.roi_weights),
            Input::Indices(&self.labels),
        ]
    }
}

/// torchvision's `roi_align` with its defaults, as a matrix of `[bins², side²]` on a square feature map.
fn roi_weights([x, y, width, height]: [f32; 4], side: usize, bins: usize) -> Vec<f32> {
    let (down, across) = (
        bin_weights(y, height, side, bins),
        bin_weights(x, width, side, bins),
    );
    let mut weights = Vec::with_capacity(bins * bins * side * side);
    for down in down.chunks(side) {
        for across in across.chunks(side) {
            weights.extend(down.iter().flat_map(|y| across.iter().map(move |x| y * x)));
        }
    }
    weights
}

/// `[bins, side]`: along one axis, each bin is the mean of evenly spaced linear samples, about one for each cell.
fn bin_weights(centre: f32, size: f32, side: usize, bins: usize) -> Vec<f32> {
    let [start, end] = [-0.5, 0.5].map(|half| (centre + half * size) * side as f32);
    let bin_size = (end - start).max(1.0) / bins as f32;
    let samples = bin_size.ceil();
    let mut weights = vec![0.0; bins * side];
    for (bin, weights) in weights.chunks_mut(side).enumerate() {
        let place = |sample: u32| {
            start + bin as f32 * bin_size + (sample as f32 + 0.5) * bin_size / samples
        };
        // A sample beyond the map counts as zero.
        for place in (0..samples as u32)
            .map(place)
            .filter(|&place| place <= side as f32)
        {
            let place = place.clamp(0.0, (side - 1) as f32);
            weights[place as usize] += (1.0 - place.fract()) / samples;
            weights[(place as usize + 1).min(side - 1)] += place.fract() / samples;
        }
    }
    weights
}
