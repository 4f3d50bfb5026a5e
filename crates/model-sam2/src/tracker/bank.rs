//! Objects' banks as the memory attention's keys and values.
//!
//! Each object has a run of rows: its pointers' tokens, then its memories. A graph has a slot for each of these, and a
//! run binds the memories' states to the slots and masks the empty ones. So a bank's length changes no graph, and the
//! host never moves a memory.

use std::f32::consts::TAU;

use lensing_graph::{Axis, Graph, Input, MASKED, NO_ROW, Result, Shape, State, Tensor, layers};
use lensing_model::track::Bank;

use super::Tracker;
use crate::sines::frequency;

/// The slots that a graph has for each object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub memories: usize,
    pub pointers: usize,
}

/// The rows of all objects, before any layer's projections.
#[derive(Clone, Copy)]
pub struct Rows {
    pub keys: Tensor,
    pub values: Tensor,
    pub rope: Tensor,
    pub key_mask: Tensor,
}

/// What a row holds. Slots and tokens are counted through all objects.
#[derive(Clone, Copy)]
enum Row {
    Pointer { slot: usize, token: usize },
    Memory { slot: usize, cell: usize },
}

fn concat_rows(g: &mut Graph, parts: &[Tensor]) -> Result<Tensor> {
    if let [only] = parts {
        return Ok(*only);
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let (first, second) = (concat_rows(g, first)?, concat_rows(g, second)?);
    g.concat(Axis::Rows, first, second)
}

impl Tracker {
    /// For banks with so many prompt frames. One is usual, and slots for more would cost time.
    pub(super) fn capacity(&self, prompt_frames: usize) -> Capacity {
        /// So that the pointers' tokens fill whole tiles.
        const POINTER_MULTIPLE: usize = 8;
        let config = &self.config;
        let prompts = if prompt_frames > 1 {
            config.prompt_frames
        } else {
            1
        };
        Capacity {
            memories: prompts + config.ages - 1,
            pointers: (prompts + config.pointer_frames - 1).next_multiple_of(POINTER_MULTIPLE),
        }
    }

    fn rows(&self, objects: usize, capacity: Capacity) -> Vec<Row> {
        let cells = self.head.config().side.pow(2);
        let parts = self.head.config().width / self.config.memory_width;
        let mut rows = Vec::new();
        for object in 0..objects {
            let own = |count: usize| object * count..(object + 1) * count;
            rows.extend(own(capacity.pointers * parts).map(|token| Row::Pointer {
                slot: token / parts,
                token,
            }));
            for slot in own(capacity.memories) {
                rows.extend((0..cells).map(|cell| Row::Memory { slot, cell }));
            }
        }
        rows
    }

    /// Adds the inputs that [`BankInputs`] fills.
    pub(super) fn load_banks(
        &self,
        g: &mut Graph,
        objects: usize,
        capacity: Capacity,
    ) -> Result<Rows> {
        let (w, config) = (self.head.weights(), &self.config);
        let (width, narrow) = (self.head.config().width, config.memory_width);
        let cells = self.head.config().side.pow(2);
        let (pointers, memories) = (objects * capacity.pointers, objects * capacity.memories);
        let tokens = g.input(Shape::new(pointers * width / narrow, narrow));
        let distances = g.input(Shape::new(pointers, width));
        let ages = g.index_input(memories, config.ages);
        let slot_mask = g.input(Shape::new(1, pointers + memories));

        let rows = self.rows(objects, capacity);
        let each_row = |of_pointer: &dyn Fn(usize, usize) -> usize,
                        of_memory: &dyn Fn(usize, usize) -> usize| {
            let place = |&row: &Row| match row {
                Row::Pointer { slot, token } => of_pointer(slot, token) as u32,
                Row::Memory { slot, cell } => of_memory(slot, cell) as u32,
            };
            rows.iter().map(place).collect::<Vec<_>>()
        };
        let nothing = |_, _| NO_ROW as usize;
        let slots = each_row(&|slot, _| slot, &|slot, _| pointers + slot);

        let loaded: Vec<_> = self.slots[..memories]
            .iter()
            .map(|slot| g.load(slot))
            .collect();
        let loaded = concat_rows(g, &loaded)?;
        let all = g.concat(Axis::Rows, tokens, loaded)?;
        let places = each_row(&|_, token| token, &|slot, cell| {
            tokens.rows() + slot * cells + cell
        });
        let values = g.gather_rows(all, places)?;

        let table = [config.ages, 1, 1, narrow];
        let table = layers::parameter(g, w, "memory_temporal_positional_encoding", &table)?;
        let ages = g.take_rows(table, ages)?;
        let times = if config.has_pointer_distances {
            let projection = w.at("temporal_positional_encoding_projection_layer");
            let distances = layers::linear(g, &projection, distances, narrow)?;
            let all = g.concat(Axis::Rows, distances, ages)?;
            g.gather_rows(all, slots.clone())?
        } else {
            g.gather_rows(ages, each_row(&nothing, &|slot, _| slot))?
        };
        let sines = g.constant(&self.memory_sines);
        let sines = g.gather_rows(sines, each_row(&nothing, &|_, cell| cell))?;
        let positions = g.add(times, sines)?;

        let rope = g.constant(&self.rope);
        Ok(Rows {
            keys: g.add(positions, values)?,
            values,
            rope: g.gather_rows(rope, each_row(&|_, _| 0, &|_, cell| 1 + cell))?,
            key_mask: g.gather_elements(slot_mask, Shape::new(1, rows.len()), slots)?,
        })
    }
}

/// The banks of one replay, in the form that the graph takes.
pub struct BankInputs<'a> {
    pub capacity: Capacity,
    pointers: Vec<f32>,
    distances: Vec<f32>,
    ages: Vec<u32>,
    slot_mask: Vec<f32>,
    /// Each slot, and the memory that takes its place.
    bound: Vec<(&'a State, &'a State)>,
}

impl<'a> BankInputs<'a> {
    pub fn new(tracker: &'a Tracker, banks: &'a [Bank]) -> Self {
        let width = tracker.head.config().width;
        let capacity = tracker.capacity(
            banks
                .iter()
                .map(|bank| bank.prompt_frames)
                .max()
                .unwrap_or(0),
        );
        let (mut pointers, mut distances, mut slot_mask) = (Vec::new(), Vec::new(), Vec::new());
        let shown = |is_filled: bool| if is_filled { 0.0 } else { MASKED };
        for (place, bank) in banks.iter().enumerate() {
            for (pointer, distance) in &bank.pointers {
                pointers.extend(pointer);
                let share = *distance as f32 / bank.span.max(1) as f32;
                let angles =
                    (0..width / 2).map(|channel| share * frequency(channel, width / 2) / TAU);
                distances.extend(angles.clone().map(f32::sin).chain(angles.map(f32::cos)));
            }
            for values in [&mut pointers, &mut distances] {
                values.resize((place + 1) * capacity.pointers * width, 0.0);
            }
            slot_mask.extend((0..capacity.pointers).map(|slot| shown(slot < bank.pointers.len())));
        }
        let (mut ages, mut memories) = (Vec::new(), Vec::new());
        for bank in banks {
            for slot in 0..capacity.memories {
                // An empty slot must still hold numbers.
                let (memory, age) = bank.memories.get(slot).unwrap_or(&bank.memories[0]);
                memories.push(memory);
                ages.push(*age as u32);
                slot_mask.push(shown(slot < bank.memories.len()));
            }
        }
        Self {
            capacity,
            pointers,
            distances,
            ages,
            slot_mask,
            bound: tracker.slots.iter().zip(memories).collect(),
        }
    }

    /// All inputs of a run: the banks', then the `others`, then the bindings.
    pub fn with<'b>(&'b self, others: Vec<Input<'b>>) -> Vec<Input<'b>> {
        let own = [
            Input::Values(&self.pointers),
            Input::Values(&self.distances),
            Input::Indices(&self.ages),
            Input::Values(&self.slot_mask),
        ];
        let bindings = self
            .bound
            .iter()
            .map(|&(state, to)| Input::Bind { state, to });
        own.into_iter().chain(others).chain(bindings).collect()
    }
}
