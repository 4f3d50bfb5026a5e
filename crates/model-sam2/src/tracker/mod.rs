//! The tracker's networks around the click head, which SAM 2, SAM 2.1 and SAM 3 share.
//!
//! ```text
//! features -> memory attention -> click head -> logits, pointers -> the host's choice -> memory encoder
//!                    ^                                                                         |
//!                    +------------------- memories, which stay on the device <-----------------+
//! ```

mod bank;
mod config;
mod frame;
mod memory_attention;
mod memory_encoder;

use std::fmt;

use lensing_graph::{
    Accuracy, Config as Json, Constant, Graph, Grid, Result, Shape, State, Tensor, rope_2d,
};
use lensing_model::Clicks;
use lensing_model::track::{Enlargement, Pointer, Rules};

use self::bank::Capacity;
use self::config::Config;
pub use self::frame::Frame;
use crate::head::{self, Batch, Head};
use crate::sines::grid_embedding;
use crate::z_order;

/// The most objects in one replay. They share the launches of the head and of the memory encoder.
const MAX_OBJECTS: usize = 4;
/// Pixels of a mask prompt along one logit.
const MASK_PROMPT_SCALE: usize = 4;
const NO_POINTER: &str = "no_object_pointer";

/// One of the tracker's graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TrackPass(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    /// The memory attention's opening, which is the same for all objects.
    Open,
    /// The click head with its pointers, after the memory attention if there are banks.
    Decode(Batch, Option<Capacity>),
    /// From a mask to its pointer.
    Pointer,
    Remember(usize, Enlargement),
}

impl fmt::Display for TrackPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, objects) = match self.0 {
            Kind::Open => ("tracker's opening", 1),
            Kind::Decode(_, None) => ("tracker's mask decoder", 1),
            Kind::Decode(batch, Some(_)) => ("tracker", batch.prompts()),
            Kind::Pointer => ("decoder of a mask's pointer", 1),
            Kind::Remember(objects, _) => ("memory encoder", objects),
        };
        match objects {
            1 => f.write_str(name),
            _ => write!(f, "{name} for {objects} objects"),
        }
    }
}

/// A tracker's weights and tables. Clones share them.
#[derive(Clone)]
pub struct Tracker {
    head: Head,
    config: Config,
    /// The states that graphs load and store. Each run binds memories in their place.
    slots: Vec<State>,
    written: Vec<State>,
    /// A frame's coarsest features after the memory attention's opening.
    opened: State,
    /// In Z-order, as the features are.
    image_sines: Constant,
    image_rope: Constant,
    /// In raster order, as memories are.
    memory_sines: Constant,
    memory_rope: Constant,
    no_pointer: Pointer,
}

/// How `objects` fall into replays, none of which has room to spare.
fn replays(mut objects: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let size = 1 << objects.min(MAX_OBJECTS).checked_ilog2()?;
        objects -= size;
        Some(size)
    })
}

impl Tracker {
    /// The tracker whose tensors lie beside those of `head`, once they are checked. `json` has its sizes.
    pub fn load(json: &Json, head: &Head) -> Result<Self> {
        let config = Config::read(json, head.config())?;
        let (grid, width) = (Grid::square(head.config().side), head.config().width);
        let memory = State::rounded("memory", Shape::new(grid.cells(), config.memory_width));
        let states = |each: usize| (0..MAX_OBJECTS * each).map(|_| memory.another()).collect();
        let rope = rope_2d(0, grid, width, config.rope_theta, |y, x| {
            [x as f64, y as f64]
        });
        let tracker = Self {
            head: head.clone(),
            slots: states(config.prompt_frames + config.ages - 1),
            written: states(1),
            opened: State::new("opened features", Shape::new(grid.cells(), width)),
            image_sines: z_order::table(grid_embedding(grid, width)),
            image_rope: z_order::table(rope.clone()),
            memory_sines: grid_embedding(grid, config.memory_width),
            memory_rope: rope,
            no_pointer: head.weights().get(NO_POINTER, &[1, width])?.read()?,
            config,
        };
        tracker.graph(TrackPass(Kind::Pointer))?;
        for (pass, _) in tracker.passes(1, 1, Enlargement::Direct) {
            tracker.graph(pass)?;
        }
        // Nothing is left to build, so this only looks for tensors that nothing has asked for.
        head.weights()
            .check(&["no_memory_positional_encoding"], |_| Ok(()))?;
        Ok(tracker)
    }

    /// How SAM 2 uses it. SAM 3 changes some of this.
    pub fn rules(&self) -> Rules {
        Rules {
            recent_frames: self.config.ages - 1,
            prompt_frames: self.config.prompt_frames,
            pointer_frames: self.config.pointer_frames,
            skips_unclear_frames: false,
            corrects_with_bank: true,
            max_points: Clicks::MAX_POINTS + 2,
            association: None,
        }
    }

    /// What follows `objects` through one frame if their banks have so many `prompt_frames`, and how often each runs.
    pub fn passes(
        &self,
        objects: usize,
        prompt_frames: usize,
        enlargement: Enlargement,
    ) -> Vec<(TrackPass, usize)> {
        let sizes: Vec<usize> = replays(objects).collect();
        let capacity = Some(self.capacity(prompt_frames));
        let both = |alike: &[usize]| {
            let decode = Kind::Decode(Batch::without_points(alike[0]), capacity);
            [decode, Kind::Remember(alike[0], enlargement)]
                .map(|kind| (TrackPass(kind), alike.len()))
        };
        let opening = sizes.first().map(|_| (TrackPass(Kind::Open), 1));
        let own = sizes.chunk_by(usize::eq).flat_map(both);
        opening.into_iter().chain(own).collect()
    }

    /// The graph of `pass`.
    pub fn graph(&self, pass: TrackPass) -> Result<Graph> {
        let mut g = Graph::new();
        match pass.0 {
            Kind::Open => self.open(&mut g),
            Kind::Decode(batch, capacity) => self.decode(&mut g, batch, capacity),
            Kind::Pointer => g.with_accuracy(Accuracy::Exact, |g| self.point(g)),
            Kind::Remember(objects, enlargement) => self.remember(&mut g, objects, enlargement),
        }?;
        Ok(g)
    }

    fn decode(&self, g: &mut Graph, batch: Batch, capacity: Option<Capacity>) -> Result<()> {
        let [fine, middle, coarse] = self.head.load(g);
        let image = match capacity {
            Some(capacity) => self.condition(g, batch.prompts(), capacity)?,
            None => self.head.without_memory(g, coarse)?,
        };
        g.with_accuracy(Accuracy::Exact, |g| {
            let tokens = self.head.answer(g, batch, [fine, middle, image])?;
            self.project(g, tokens, batch)
        })
    }

    /// Takes a mask in squares of four logits, in Z-order. A row has the pixels of one logit after those of another.
    fn point(&self, g: &mut Graph) -> Result<()> {
        const PIXELS: usize = MASK_PROMPT_SCALE * MASK_PROMPT_SCALE;
        let w = self.head.weights().at("mask_downsample");
        let mask = g.input(Shape::new(
            self.head.config().mask_side().pow(2) / 4,
            4 * PIXELS,
        ));
        let dims = [1, 1, MASK_PROMPT_SCALE, MASK_PROMPT_SCALE];
        let shape = Shape::new(4, mask.cols());
        let weight = w.rearranged("weight", &dims, "for squares", shape, move |stored| {
            let is_own = |at: usize| at / shape.cols == at % shape.cols / PIXELS;
            (0..shape.elements())
                .map(|at| f32::from(is_own(at)) * stored[at % PIXELS])
                .collect()
        })?;
        let bias = w.rearranged("bias", &[1], "for squares", Shape::new(1, 4), |bias| {
            bias.repeat(4)
        })?;
        let (weight, bias) = (g.constant(&weight), g.constant(&bias));
        let squares = g.scope(w.path(), |g| g.linear(mask, weight, Some(bias)))?;
        let [.., coarse] = self.head.load(g);
        let tokens = self.head.read_mask(g, coarse, squares)?;
        self.project(g, tokens, Batch::CLICK)
    }

    /// Adds the output `pointers`, with a row for each mask of each prompt. The host knows which it needs.
    fn project(&self, g: &mut Graph, tokens: Tensor, batch: Batch) -> Result<()> {
        let of_masks = g.gather_rows(tokens, batch.mask_tokens())?;
        let (w, width) = (self.head.weights().at("object_pointer_proj"), tokens.cols());
        let pointers = head::mlp(g, &w, of_masks, 3, width, width)?;
        g.output("pointers", pointers);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replays_take_every_object_once_in_few_sizes() {
        assert_eq!(replays(0).count(), 0);
        assert_eq!(Vec::from_iter(replays(11)), [4, 4, 2, 1]);
    }
}
