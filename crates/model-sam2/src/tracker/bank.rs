//! An object's bank as the memory attention's keys and values.
//!
//! A graph has a slot for each memory, and after those the pointers' tokens. A run binds the memories' states to the
//! slots, and masks the rows that are empty. So a bank's length changes no graph, and the host never moves a memory. A
//! full bank masks only its last rows, which a device is quickest with.

use std::f32::consts::TAU;

use lensing_graph::{Axis, Constant, Graph, Input, MASKED, Result, Shape, State, Tensor, layers};
use lensing_model::track::Bank;

use super::Tracker;
use crate::sines::frequency;

/// A bank's rows fill whole tiles.
const ROW_MULTIPLE: usize = 32;

/// The slots that a graph has for each object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub memories: usize,
    pub pointers: usize,
}

/// Where a bank has its rows.
#[derive(Clone, Copy)]
struct Layout {
    capacity: Capacity,
    cells: usize,
    tokens_per_pointer: usize,
}

/// What a row holds.
enum Row {
    Memory { slot: usize, cell: usize },
    Pointer { slot: usize },
    Padding,
}

impl Layout {
    fn memory_rows(self) -> usize {
        self.capacity.memories * self.cells
    }

    /// Those of the pointers, and the padding.
    fn token_rows(self) -> usize {
        let tokens = self.capacity.pointers * self.tokens_per_pointer;
        (self.memory_rows() + tokens).next_multiple_of(ROW_MULTIPLE) - self.memory_rows()
    }

    fn rows(self) -> impl ExactSizeIterator<Item = Row> {
        (0..self.memory_rows() + self.token_rows()).map(move |row| {
            let token = row.checked_sub(self.memory_rows());
            match token.map(|token| token / self.tokens_per_pointer) {
                None => Row::Memory {
                    slot: row / self.cells,
                    cell: row % self.cells,
                },
                Some(slot) if slot < self.capacity.pointers => Row::Pointer { slot },
                Some(_) => Row::Padding,
            }
        })
    }
}

/// What all banks of one capacity have alike.
#[derive(Clone, Copy)]
pub struct Places {
    layout: Layout,
    /// For each row, the sines of its cell, and a one that marks its slot: first those of memories, then those of pointers.
    marks: Tensor,
    identity: Tensor,
    /// A row for each cell, and then for each token one that turns nothing.
    rope: Tensor,
}

/// One bank, before any layer's projections.
#[derive(Clone, Copy)]
pub struct Rows {
    pub keys: Tensor,
    pub values: Tensor,
    pub key_mask: Tensor,
    places: Places,
}

impl Rows {
    /// Applies RoPE to a layer's `keys`. Each layer spells its table out anew, since then a device never has to.
    pub fn turn(self, g: &mut Graph, keys: Tensor) -> Result<Tensor> {
        let Places { layout, rope, .. } = self.places;
        let cells = (0..layout.memory_rows()).map(|row| row % layout.cells);
        let rows = cells.chain(layout.cells..rope.rows()).map(|row| row as u32);
        let table = g.gather_rows(rope, rows.collect::<Vec<_>>())?;
        g.rope(keys, table)
    }
}

/// As a tree, since on the CPU each step copies all that it joins.
pub fn concat_rows(g: &mut Graph, parts: &[Tensor]) -> Result<Tensor> {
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
        let config = &self.config;
        let prompts = if prompt_frames > 1 {
            config.prompt_frames
        } else {
            1
        };
        Capacity {
            memories: prompts + config.ages - 1,
            pointers: prompts + config.pointer_frames - 1,
        }
    }

    fn layout(&self, capacity: Capacity) -> Layout {
        let head = self.head.config();
        Layout {
            capacity,
            cells: head.side.pow(2),
            tokens_per_pointer: head.width / self.config.memory_width,
        }
    }

    pub(super) fn places(&self, g: &mut Graph, capacity: Capacity) -> Places {
        let layout = self.layout(capacity);
        let (width, narrow) = (self.head.config().width, self.config.memory_width);
        let timed_pointers = usize::from(self.config.has_pointer_distances) * capacity.pointers;
        let first_pointer = narrow + capacity.memories;
        let shape = Shape::new(layout.rows().len(), first_pointer + timed_pointers);
        let sines = self.memory_sines.clone();
        let marks = Constant::try_lazy("a bank's places", shape, move || {
            let (sines, mut marks) = (sines.read()?, vec![0.0; shape.elements()]);
            for (marks, row) in marks.chunks_mut(shape.cols).zip(layout.rows()) {
                match row {
                    Row::Memory { slot, cell } => {
                        marks[..narrow].copy_from_slice(&sines[cell * narrow..][..narrow]);
                        marks[narrow + slot] = 1.0;
                    }
                    Row::Pointer { slot } if slot < timed_pointers => {
                        marks[first_pointer + slot] = 1.0;
                    }
                    _ => {}
                }
            }
            Ok(marks)
        });
        let ones = (0..narrow * narrow).map(|at| f32::from(at / narrow == at % narrow));
        let identity = Constant::new("identity", Shape::new(narrow, narrow), ones.collect());
        let of_cells = self.memory_rope.clone();
        let rope = Constant::try_lazy(
            "rope",
            Shape::new(layout.cells + layout.token_rows(), width),
            move || {
                let unturned = [1.0, 0.0].repeat(layout.token_rows() * width / 2);
                Ok([of_cells.read()?, unturned].concat())
            },
        );
        Places {
            layout,
            marks: g.constant(&marks),
            identity: g.constant(&identity),
            rope: g.constant(&rope),
        }
    }

    /// Adds the inputs that [`BankInputs`] fills for the `object`th bank of a replay.
    pub(super) fn load_bank(&self, g: &mut Graph, object: usize, places: Places) -> Result<Rows> {
        let (w, config, layout) = (self.head.weights(), &self.config, places.layout);
        let (width, narrow) = (self.head.config().width, config.memory_width);
        let (Capacity { memories, pointers }, rows) = (layout.capacity, layout.rows().len());
        let tokens = g.input(Shape::new(layout.token_rows(), narrow));
        let distances = g.input(Shape::new(pointers, width));
        let ages = g.index_input(memories, config.ages);
        // As one row, the mask would be uploaded with thirty-one of padding.
        let key_mask = g.input(Shape::new(rows / ROW_MULTIPLE, ROW_MULTIPLE));

        let slots = &self.slots[object * memories..][..memories];
        let mut parts: Vec<_> = slots.iter().map(|slot| g.load(slot)).collect();
        parts.push(tokens);
        let values = concat_rows(g, &parts)?;

        let table = [config.ages, 1, 1, narrow];
        let table = layers::parameter(g, w, "memory_temporal_positional_encoding", &table)?;
        let mut terms = vec![places.identity, g.take_rows(table, ages)?];
        if config.has_pointer_distances {
            let projection = w.at("temporal_positional_encoding_projection_layer");
            terms.push(layers::linear(g, &projection, distances, narrow)?);
        }
        let terms = concat_rows(g, &terms)?;
        let positions = g.matmul(places.marks, terms)?;
        Ok(Rows {
            keys: g.add(positions, values)?,
            values,
            key_mask: g.reshape(key_mask, Shape::new(1, rows))?,
            places,
        })
    }
}

/// One bank, in the form that the graph takes.
struct Filled {
    pointers: Vec<f32>,
    distances: Vec<f32>,
    ages: Vec<u32>,
    key_mask: Vec<f32>,
}

impl Filled {
    fn new(tracker: &Tracker, bank: &Bank, capacity: Capacity) -> Self {
        let width = tracker.head.config().width;
        let (mut pointers, mut distances) = (Vec::new(), Vec::new());
        for (pointer, distance) in &bank.pointers {
            pointers.extend(pointer);
            let share = *distance as f32 / bank.span.max(1) as f32;
            let angles = (0..width / 2).map(|channel| share * frequency(channel, width / 2) / TAU);
            distances.extend(angles.clone().map(f32::sin).chain(angles.map(f32::cos)));
        }
        let layout = tracker.layout(capacity);
        pointers.resize(layout.token_rows() * tracker.config.memory_width, 0.0);
        distances.resize(capacity.pointers * width, 0.0);
        let mask = |row| match row {
            Row::Memory { slot, .. } if slot < bank.memories.len() => 0.0,
            Row::Pointer { slot } if slot < bank.pointers.len() => 0.0,
            _ => MASKED,
        };
        Self {
            pointers,
            distances,
            ages: in_slots(bank, capacity)
                .map(|&(_, age)| age as u32)
                .collect(),
            key_mask: layout.rows().map(mask).collect(),
        }
    }

    fn list(&self) -> [Input<'_>; 4] {
        [
            Input::Values(&self.pointers),
            Input::Values(&self.distances),
            Input::Indices(&self.ages),
            Input::Values(&self.key_mask),
        ]
    }
}

/// The memory of each slot, and its age. An empty slot must still hold numbers, so it takes one of the others.
fn in_slots(bank: &Bank, capacity: Capacity) -> impl Iterator<Item = &(State, usize)> {
    bank.memories.iter().cycle().take(capacity.memories)
}

/// The banks of one replay.
pub struct BankInputs<'a> {
    pub capacity: Capacity,
    filled: Vec<Filled>,
    /// Each slot, and the memory that takes its place.
    bound: Vec<(&'a State, &'a State)>,
}

impl<'a> BankInputs<'a> {
    pub fn new(tracker: &'a Tracker, banks: &'a [Bank]) -> Self {
        let prompt_frames = banks.iter().map(|bank| bank.prompt_frames).max();
        let capacity = tracker.capacity(prompt_frames.unwrap_or(0));
        let filled = banks
            .iter()
            .map(|bank| Filled::new(tracker, bank, capacity));
        let memories = banks.iter().flat_map(|bank| in_slots(bank, capacity));
        let memories = memories.map(|(memory, _)| memory);
        Self {
            capacity,
            filled: filled.collect(),
            bound: tracker.slots.iter().zip(memories).collect(),
        }
    }

    /// All inputs of a run: the banks', then the `others`, then the bindings.
    pub fn with<'b>(&'b self, others: Vec<Input<'b>>) -> Vec<Input<'b>> {
        let own = self.filled.iter().flat_map(Filled::list);
        let bindings = self
            .bound
            .iter()
            .map(|&(state, to)| Input::Bind { state, to });
        own.chain(others).chain(bindings).collect()
    }
}
