//! What a user gets back, and how it is read from the model's tokens.

use std::time::Duration;

use lensing_graph::Matrix;
use serde::Serialize;

use crate::Tokenizer;
use crate::config::Ids;

/// The coordinate of an image's right and bottom edges.
const FULL_SCALE: f64 = 1000.0;

/// The answer to one question. The model gives no scores.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// In the model's order.
    pub boxes: Vec<LocatedBox>,
    /// In the model's order.
    pub points: Vec<LocatedPoint>,
    /// What the model wrote, such as `<ref>car</ref><box><0><700><245><864></box><|im_end|>`.
    #[serde(rename = "answer")]
    pub text: String,
    /// The tokens of that text.
    pub output_ids: Vec<u32>,
    /// The runs of the decoder, the prefill among them.
    pub forward_passes: usize,
    /// How often hybrid mode finished a box token by token.
    pub fallbacks: usize,
    /// How many boxes were skipped because they had neither two coordinates nor four, or no end.
    pub malformed_boxes: usize,
    /// Whether the length limit ended the answer, so that things may be missing from it.
    pub truncated: bool,
    /// The seed with which the question gives this answer again on the same device.
    pub seed: u64,
    /// Where the host's time went.
    #[serde(skip)]
    pub timing: Timing,
    /// The tensors of the vision tower and of the first pass by name, if they were asked for.
    #[serde(skip)]
    pub stages: Vec<(String, Matrix)>,
}

/// A box around something.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LocatedBox {
    /// The last label that the model wrote before it, or nothing.
    pub label: String,
    /// Left, top, right and bottom, in the image's pixels.
    pub box_xyxy: [f32; 4],
}

/// A point on something.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LocatedPoint {
    /// The last label that the model wrote before it, or nothing.
    pub label: String,
    /// From the left and from the top, in the image's pixels.
    pub xy: [f32; 2],
}

/// Wall-clock times of one question on this host. Loading weights and capturing graphs are in none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// Resizing and tokenising.
    pub preprocess: Duration,
    /// The vision tower. Zero when the image is the previous question's.
    pub image: Duration,
    /// The decoder's first pass.
    pub prefill: Duration,
    /// Its other passes.
    pub passes: Duration,
    /// Choosing tokens.
    pub sampling: Duration,
}

impl Answer {
    /// The boxes and points that `output` describes in an image of `size`.
    pub(crate) fn read(output: &[u32], ids: &Ids, tokenizer: &Tokenizer, size: [u32; 2]) -> Self {
        let mut answer = Self { text: tokenizer.decode(output), output_ids: output.into(), ..Self::default() };
        let pixels = |id: u32, axis: usize| {
            (f64::from(id - ids.coordinates.start()) / FULL_SCALE * f64::from(size[axis])) as f32
        };
        let mut label = String::new();
        // Each piece starts a label or a box, and runs up to the next.
        for piece in output.chunk_by(|_, &next| next != ids.ref_start && next != ids.box_start) {
            let (first, rest) = (piece[0], &piece[1..]);
            if first == ids.ref_start {
                label = tokenizer.decode(rest.split(|&id| id == ids.ref_end).next().unwrap_or_default());
            } else if first == ids.box_start && !rest.starts_with(&[ids.none, ids.box_end]) {
                let (coordinates, after) = rest.split_at(ids.leading_coordinates(rest));
                match (coordinates, after.starts_with(&[ids.box_end])) {
                    (&[x, y], true) => {
                        answer.points.push(LocatedPoint { label: label.clone(), xy: [pixels(x, 0), pixels(y, 1)] });
                    }
                    (&[x0, y0, x1, y1], true) => {
                        let edges = [(x0.min(x1), 0), (y0.min(y1), 1), (x0.max(x1), 0), (y0.max(y1), 1)];
                        let box_xyxy = edges.map(|(id, axis)| pixels(id, axis));
                        answer.boxes.push(LocatedBox { label: label.clone(), box_xyxy });
                    }
                    _ => answer.malformed_boxes += 1,
                }
            }
        }
        answer
    }

    /// A line for people about each thing that may be missing from it.
    pub fn warnings(&self) -> Vec<String> {
        let cut = self.truncated.then(|| {
            let count = self.output_ids.len();
            format!("the length limit cut the answer after {count} tokens; allow more new tokens, or ask for less")
        });
        let skipped = match self.malformed_boxes {
            0 => None,
            1 => Some("1 malformed box was skipped".into()),
            count => Some(format!("{count} malformed boxes were skipped")),
        };
        cut.into_iter().chain(skipped).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::added_tokens;
    use crate::testing::*;

    fn tokenizer() -> Tokenizer {
        Tokenizer::of_bytes(added_tokens(&IDS))
    }

    fn read(parts: &[&[u32]]) -> Answer {
        Answer::read(&parts.concat(), &IDS, &tokenizer(), [2000, 500])
    }

    #[test]
    fn things_take_the_latest_label_and_the_pixels_of_the_image() {
        let [first, second] = ["Café", "车"].map(|text| tokenizer().encode(text).unwrap());
        let (point, flipped) = ([BOX, at(0), at(1000), BOX_END], [BOX, at(300), at(400), at(100), at(200), BOX_END]);
        let answer = read(&[&WHOLE, &[REF], &first, &[REF_END], &point, &flipped, &[REF], &second, &WHOLE, &[END]]);
        let boxes =
            ["", "Café", "车"].map(|label| LocatedBox { label: label.into(), box_xyxy: [200.0, 100.0, 600.0, 200.0] });
        assert_eq!(answer.boxes, boxes);
        assert_eq!(answer.points, [LocatedPoint { label: "Café".into(), xy: [0.0, 500.0] }]);
        assert!(answer.text.contains("<ref>Café</ref><box><0><1000></box>") && answer.warnings().is_empty());
    }

    #[test]
    fn a_malformed_box_is_counted_and_costs_no_other() {
        let x = at(1);
        let malformed: [&[u32]; 6] =
            [&[], &[BOX_END], &[x, x, x, BOX_END], &[x, x, x, x, x, BOX_END], &[x, WORD, BOX_END], &[x, x, x, x]];
        for inside in malformed {
            let answer = read(&[&[BOX], inside, &WHOLE, &[BOX, NONE, BOX_END, BOX], inside]);
            assert_eq!((answer.boxes.len(), answer.points.len(), answer.malformed_boxes), (1, 0, 2), "{inside:?}");
            assert_eq!(answer.warnings(), ["2 malformed boxes were skipped"]);
        }
    }
}
