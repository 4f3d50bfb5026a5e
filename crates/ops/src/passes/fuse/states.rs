//! What a graph takes from states, and leaves in them.

use std::ops::RangeInclusive;

use lensing_chip::format::Format;
use lensing_graph::ir::{Node, NodeIndex, Nodes, Op};
use lensing_graph::{Stages, State, Tensor};

use super::{Fuser, Lowered};
use crate::error::Result;
use crate::ir::{Storage, Value};
use crate::kernels::map::Map;
use crate::precision::state_format;

pub(super) fn loads(node: &Node, state: &State) -> bool {
    matches!(&node.op, Op::Load(loaded) if loaded == state)
}

impl Fuser<'_> {
    /// The tensor that stands for what `state` holds when the run starts.
    fn old_contents(&mut self, state: &State) -> Value {
        let format = state_format(self.program.target.options.precision, state);
        self.program
            .tiled(state.shape(), format, Storage::State(state.clone()))
    }

    pub(super) fn load(&mut self, index: usize, state: &State) -> Lowered {
        let value = self.old_contents(state);
        self.program.io.loads.push((state.clone(), value));
        let is_overwritten = self
            .graph
            .stores()
            .iter()
            .any(|(stored, _)| stored == state);
        if is_overwritten && !self.updates_in_place(state) {
            // Stores go straight to the state's buffer, perhaps before the last reader of this.
            Map::of(value).emit(&mut self.program, Format::Bf16).into()
        } else if value.format == Format::Bfp8 {
            // Not every kernel can read it.
            Lowered::Map(Map::of(value))
        } else if !is_overwritten && self.readers(index).count() > 1 && self.suits_l1(value) {
            Lowered::Map(Map::of(value))
        } else {
            value.into()
        }
    }

    /// Whether it takes longer to read from DRAM than a launch does to start, and yet takes little of each core's L1.
    fn suits_l1(&self, value: Value) -> bool {
        const TILES_PER_CORE: RangeInclusive<usize> = 8..=48;
        let tiles = value.tile_rows() * value.tile_cols();
        TILES_PER_CORE.contains(&(tiles / self.program.target.cores()))
    }

    /// Makes the stores that must wait for no later node than this. Any later would keep their
    /// values in L1 for longer.
    pub(super) fn store_after(&mut self, index: usize) -> Result<()> {
        let nodes = self.graph.nodes();
        let stores = self.graph.stores();
        for (place, (state, x)) in stores.iter().enumerate() {
            let becomes_possible =
                x.index() == index || x.index() < index && loads(&nodes[index], state);
            if !becomes_possible {
                continue;
            }
            let is_loaded_later = nodes[index + 1..].iter().any(|node| loads(node, state));
            // Of two stores to one state, the later counts.
            let is_superseded = stores[place + 1..].iter().any(|(later, _)| later == state);
            if !is_loaded_later && !is_superseded {
                let value = if self.updates_in_place(state) {
                    self.old_contents(state)
                } else {
                    self.store(state, *x)?
                };
                self.program.io.stores.push((state.clone(), value));
            }
        }
        Ok(())
    }

    /// Whether `x` is a pending matmul that nothing but one store needs in full precision.
    fn is_matmul_for_one_state(&self, x: Tensor) -> bool {
        let stores = self.graph.stores().iter();
        matches!(self.lowered[x.index()], Some(Lowered::Matmul(_)))
            && self.readers(x.index()).next().is_none()
            && self.graph.results(Stages::Skip).all(|(_, out)| out != x)
            && stores.filter(|(_, stored)| *stored == x).count() == 1
    }

    /// `x` is made in the state's buffer if it can be, but not if the graph also loads the state.
    fn store(&mut self, state: &State, x: Tensor) -> Result<Value> {
        let format = state_format(self.program.target.options.precision, state);
        let is_loaded = self.graph.nodes().iter().any(|node| loads(node, state));
        if format == Format::Bfp8 && !is_loaded && self.is_matmul_for_one_state(x) {
            self.materialise_as(x.index(), format)?;
            let value = self.value(x, format)?;
            self.program.tensors[value.id].storage = Storage::State(state.clone());
            // A stage shows what the state holds.
            self.lowered[x.index()] = Some(Lowered::Map(Map::of(value)));
            return Ok(value);
        }
        let copy = match &self.lowered[x.index()] {
            Some(Lowered::Map(map)) if format != Format::Bf16 => map.clone(),
            _ => Map::of(self.value(x, Format::Bf16)?),
        };
        let source = copy.operands[0];
        let is_made_there = [format, source.format] == [Format::Bf16; 2]
            && self.program.tensors[source.id].is_intermediate()
            // What several launches read stays in L1.
            && self.readers(x.index()).count() <= 1
            && !is_loaded;
        let value = if is_made_there {
            source
        } else {
            copy.emit(&mut self.program, format)
        };
        self.program.tensors[value.id].storage = Storage::State(state.clone());
        Ok(value)
    }
}
