//! Clicks: the tracker's own neck on the ViT's tokens, and the head that SAM 3 shares with SAM 2.

use lensing_graph::{Config as Json, Graph, Result, Shape, State, Tensor, Weights, layers};
use lensing_model_sam2::{Batch, Head, HeadConfig, cells_in_z_order};

use super::neck;
use crate::Config;

/// Meta's predictor for images fills the holes of up to this many logits.
const MAX_HOLE: usize = 256;
/// The coarsest, which the tracker drops as the detector does.
const UNUSED_LEVEL: &str = "3";

/// The part of the tracker that answers clicks on an image.
pub struct ClickBranch {
    pub head: Head,
    neck: Weights,
    /// The ViT's result, which the image pass leaves here, so that the neck runs only once somebody clicks.
    tokens: State,
}

impl ClickBranch {
    /// The branch in `weights`, with its tensors checked. `json` is the whole config, and `detector` its other half.
    pub fn load(json: &Json, detector: &Config, weights: &Weights) -> Result<Self> {
        let json = json.at("tracker_config");
        let vit = detector.vit();
        let config = HeadConfig::read(&json, vit.image_size, vit.patch_size)?;
        if (config.image_size, config.side, config.width)
            != (vit.image_size, vit.side(), detector.width())
        {
            return Err(json.refuse(
                "prompt_encoder_config",
                "its sizes must be those of the detector's vision_config",
            ));
        }
        let branch = Self::new(detector, config, weights);
        branch.neck(&mut Graph::new(), detector)?;
        branch.head.graph(Batch::CLICK)?;
        branch.head.graph(Batch::REFINEMENT)?;
        // Nothing is left to build, so these only look for tensors that nothing has asked for.
        weights
            .at("tracker_model")
            .check(&Head::TRACKER_TENSORS, |_| Ok(()))?;
        branch.neck.check(&[UNUSED_LEVEL], |_| Ok(()))?;
        Ok(branch)
    }

    fn new(detector: &Config, config: HeadConfig, weights: &Weights) -> Self {
        Self {
            head: Head::new(config, weights.at("tracker_model"), MAX_HOLE),
            neck: weights.at("tracker_neck.fpn_layers"),
            tokens: State::new(
                "the ViT's tokens",
                Shape::new(detector.grid().cells(), detector.vit().hidden_size),
            ),
        }
    }

    pub fn keep_tokens(&self, g: &mut Graph, tokens: Tensor) -> Result<()> {
        g.store(&self.tokens, tokens)
    }

    /// From the tokens that were kept to the head's features.
    pub fn neck(&self, g: &mut Graph, config: &Config) -> Result<()> {
        let tokens = g.load(&self.tokens);
        let grids = neck::grids(config);
        for (level, grid) in grids.into_iter().enumerate().rev() {
            let w = self.neck.at(level);
            g.scope(w.path(), |g| {
                let x = neck::begin(g, &w, config, level, tokens)?;
                let scaled = neck::scale(g, &w, config, level, x)?;
                let whole = neck::smooth(g, &w, scaled, grid)?;
                g.stage(format!("fpn.{level}"), whole);
                // The two fine levels are made at their full width only as stages, since the head narrows them at once.
                let narrowed = || self.head.narrowed(level, &w.at("proj2"), scaled.cols(), 3);
                let features = match level {
                    0 => {
                        let doubling = neck::finest_doubling(&w, config, x.cols())?;
                        layers::doubling_then_conv(g, x, grids[1], &doubling, &narrowed()?)?
                    }
                    1 => {
                        let (weight, bias) = narrowed()?;
                        let bias = g.constant(&bias);
                        g.conv(scaled, &weight, Some(bias), neck::three_by_three(grid))?
                    }
                    _ => whole,
                };
                let features =
                    g.gather_rows(features, cells_in_z_order(features.rows().isqrt()))?;
                self.head.store(g, level, features)
            })?;
        }
        Ok(())
    }
}
