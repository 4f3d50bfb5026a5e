//! Clicks and boxes in the form that the head's graph takes.

use std::fmt;

use lensing_graph::{Input, MASKED};
use lensing_model::{Clicks, Error, Prepared, Result};

use super::prompt_encoder::{MASKS, Token};
use crate::{HeadConfig, z_order};

/// A prompt's tokens are padded to a multiple of this, so that one capture serves up to 25 points.
const TOKEN_MULTIPLE: usize = 32;
/// The tokens that come before a prompt's points.
pub const LEADING_TOKENS: usize = Token::Negative as usize;
/// An earlier mask's logits are held within this, as in training.
const MAX_LOGIT: f32 = 32.0;

/// The prompts that share a replay. It names one of the head's graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Batch {
    pub(super) prompts: usize,
    /// Rows for each prompt.
    pub(super) tokens: usize,
    pub(super) has_mask: bool,
}

impl Batch {
    /// The usual request: a few clicks or a box.
    pub const CLICK: Self = Self {
        prompts: 1,
        tokens: TOKEN_MULTIPLE,
        has_mask: false,
    };
    /// A click with an earlier mask.
    pub const REFINEMENT: Self = Self {
        has_mask: true,
        ..Self::CLICK
    };
    /// The most boxes in one replay. Each has its own copy of the image's features, and more would not fit in L1.
    pub const MAX_PROMPTS: usize = 8;

    /// For objects that are followed from their banks alone.
    pub(crate) fn without_points(prompts: usize) -> Self {
        Self {
            prompts,
            ..Self::CLICK
        }
    }

    pub(crate) fn prompts(self) -> usize {
        self.prompts
    }

    /// The rows that hold the token of each mask of each prompt.
    pub(crate) fn mask_tokens(self) -> Vec<u32> {
        let row = |at: usize| at / MASKS * self.tokens + Token::FirstMask as usize + at % MASKS;
        (0..self.prompts * MASKS).map(|at| row(at) as u32).collect()
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.prompts {
            1 => f.write_str("mask decoder"),
            prompts => write!(f, "mask decoder for {prompts} boxes"),
        }
    }
}

/// A prompt's box corners, which come first, and its points, in the image's pixels.
pub fn points(clicks: &Clicks) -> Vec<(Token, [f32; 2])> {
    let mut points = Vec::new();
    if let Some([x0, y0, x1, y1]) = clicks.box_xyxy {
        points.push((Token::TopLeft, [x0, y0]));
        points.push((Token::BottomRight, [x1, y1]));
    }
    for point in &clicks.points {
        let kind = if point.positive {
            Token::Positive
        } else {
            Token::Negative
        };
        points.push((kind, point.xy));
    }
    points
}

/// All inputs of a batch.
pub struct Inputs {
    pub batch: Batch,
    kinds: Vec<u32>,
    x: Vec<f32>,
    y: Vec<f32>,
    has_place: Vec<f32>,
    token_mask: Vec<f32>,
    earlier_logits: Option<Vec<f32>>,
}

impl Inputs {
    /// For one or more `prompts`. Only a lone one may have an earlier mask.
    pub fn new(prompts: &[Clicks], image: &Prepared, config: &HeadConfig) -> Result<Self> {
        let earlier_logits = earlier_logits(&prompts[0], config.mask_side())?;
        let all_points: Vec<_> = prompts.iter().map(points).collect();
        let max_points = all_points.iter().map(Vec::len).max().unwrap_or(0);
        let tokens = (LEADING_TOKENS + max_points + 1).next_multiple_of(TOKEN_MULTIPLE);
        let batch = Batch {
            prompts: prompts.len().next_power_of_two(),
            tokens,
            has_mask: earlier_logits.is_some(),
        };

        let rows = batch.prompts * tokens;
        let kind = |row: usize| {
            if row % tokens < LEADING_TOKENS {
                row % tokens
            } else {
                Token::NotAPoint as usize
            }
        };
        let mut inputs = Self {
            batch,
            kinds: (0..rows).map(|row| kind(row) as u32).collect(),
            x: vec![0.0; rows],
            y: vec![0.0; rows],
            has_place: vec![0.0; rows],
            token_mask: vec![0.0; rows],
            earlier_logits,
        };
        let size = config.image_size as f32;
        // A point moves to the centre of its pixel in the resized image.
        let centred = |at: f32, length: u32| 2.0 * (at * size / length as f32 + 0.5) / size - 1.0;
        for (prompt, points) in all_points.iter().enumerate() {
            let first = prompt * tokens + LEADING_TOKENS;
            for (row, &(kind, [x, y])) in (first..).zip(points) {
                inputs.kinds[row] = kind as u32;
                inputs.x[row] = centred(x, image.width());
                inputs.y[row] = centred(y, image.height());
                inputs.has_place[row] = 1.0;
            }
            // One token that is not a point follows the points. A prompt without any gets another in their place.
            inputs.token_mask[first + points.len().max(1) + 1..(prompt + 1) * tokens].fill(MASKED);
        }
        Ok(inputs)
    }

    /// The inputs in the graph's order.
    pub fn list(&self) -> Vec<Input<'_>> {
        let values = [&self.x, &self.y, &self.has_place, &self.token_mask]
            .into_iter()
            .chain(&self.earlier_logits);
        [Input::Indices(&self.kinds)]
            .into_iter()
            .chain(values.map(|values| Input::Values(values)))
            .collect()
    }
}

/// The earlier logits of `clicks`, in Z-order.
fn earlier_logits(clicks: &Clicks, side: usize) -> Result<Option<Vec<f32>>> {
    let Some(logits) = &clicks.earlier_logits else {
        return Ok(None);
    };
    if (logits.shape().rows, logits.shape().cols) != (side, side) {
        let problem = format!(
            "the earlier mask's logits are {}; give this model's own, [{side}, {side}]",
            logits.shape()
        );
        return Err(Error::input(problem).in_field("earlier_logits"));
    }
    let logit = |cell: u32| logits.values()[cell as usize].clamp(-MAX_LOGIT, MAX_LOGIT);
    Ok(Some(z_order::cells(side).into_iter().map(logit).collect()))
}
