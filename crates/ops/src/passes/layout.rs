//! `layout`: settles the storage class and memory layout of each tensor that some reader needs in
//! one form, before any kernel's work is split. The `block` pass may shard the others.

use std::collections::HashMap;

use lensing_chip::abi::kernels::{ElementwiseOp, Operation};

use crate::Target;
use crate::ir::{FusedOp, Layout, Program, Storage, TensorId, Value};
use crate::kernels::OpKind;
use crate::kernels::map::Map;
use crate::kernels::matmul::Matmul;
use crate::tiles::tiles;

/// Each core holds whole rows.
const BY_ROWS: Layout = Layout::BlockSharded { team: 1 };

pub fn layout(program: Program<FusedOp>) -> Program<FusedOp> {
    let mut program = keep_constants_in_l1(program);
    for op in std::mem::take(&mut program.items) {
        meet_needs(&mut program, &op.kind);
        program.items.push(op);
    }
    program
}

fn meet_needs(program: &mut Program<FusedOp>, kind: &OpKind) {
    let target = program.target;
    match kind {
        OpKind::Attention(attention) => {
            if let Some(table) = attention.local_table(&target) {
                require(program, table, BY_ROWS);
            }
            if attention.keys_are_read_by_all(&target) {
                require(program, attention.k, Layout::Interleaved);
                require(program, attention.v, Layout::Interleaved);
            }
        }
        // Each of the many reads would take several divisions to find a page in a shard.
        OpKind::Shuffle(_) | OpKind::Spread(_) => {
            let sources = kind.op().operands().into_iter();
            for source in sources.filter(|source| source.tile_cols() == 1) {
                require(program, source, Layout::Interleaved);
            }
        }
        // One core makes each row of so narrow a result, and would have to fetch a wide A from all over the grid.
        OpKind::Matmul(matmul) if is_tall_and_narrows(matmul, &target) => {
            require(program, matmul.a, BY_ROWS);
        }
        // A row that every core needs comes faster from the DRAM banks than from its few owners,
        // which share a link.
        OpKind::Map(map) if tiles(map.shape.rows) >= target.cores() => {
            for row in map
                .operands
                .iter()
                .filter(|operand| operand.tile_rows() == 1)
            {
                let tensor = &mut program.tensors[row.id];
                if tensor.is_intermediate() {
                    tensor.storage = Storage::Dram;
                }
            }
        }
        _ => {}
    }
}

fn is_tall_and_narrows(matmul: &Matmul, target: &Target) -> bool {
    const MIN_A_COLS: usize = 16;
    matmul.taps.is_none()
        && tiles(matmul.shape.cols) == 1
        && matmul.a.tile_cols() >= MIN_A_COLS
        && matmul.a.tile_rows() >= 2 * target.worker_cores()
}

/// Kernels work with either layout. Where two readers disagree, interleaving costs the loser less.
fn require(program: &mut Program<FusedOp>, value: Value, layout: Layout) {
    let settled = &mut program.tensors[value.id].layout;
    if settled.is_none() || layout == Layout::Interleaved {
        *settled = Some(layout);
    }
}

/// Copies each tall constant that is read again and again, such as a table of positions, to L1 once.
fn keep_constants_in_l1(program: Program<FusedOp>) -> Program<FusedOp> {
    let (mut ops, mut program) = program.take_items();
    let mut copier = Copier {
        readers: HashMap::new(),
        copies: HashMap::new(),
    };
    for operand in ops.iter().flat_map(|op| op.kind.op().operands()) {
        *copier.readers.entry(operand.id).or_default() += 1;
    }
    // No copy may come between siblings.
    for siblings in ops.chunk_by_mut(FusedOp::is_sibling_of) {
        for op in siblings.iter_mut() {
            program.layer = op.layer.clone();
            copier.redirect(&mut program, &mut op.kind);
        }
        program.items.extend_from_slice(siblings);
    }
    program
}

struct Copier {
    readers: HashMap<TensorId, usize>,
    copies: HashMap<TensorId, Value>,
}

fn rotates(ops: &[ElementwiseOp], operand: usize) -> bool {
    ops.iter()
        .any(|op| op.operation == Operation::Rotate && op.operand as usize == operand)
}

impl Copier {
    /// Has an op read the copies of its element-wise operands, where those are worth having.
    fn redirect(&mut self, program: &mut Program<FusedOp>, kind: &mut OpKind) {
        match kind {
            OpKind::Map(map) => {
                for (place, operand) in map.operands.iter_mut().enumerate().skip(1) {
                    if !rotates(&map.ops, place) && self.is_shared_and_small(program, *operand) {
                        *operand = self.copy(program, *operand);
                    }
                }
            }
            OpKind::Matmul(matmul) => {
                let Some(operand) = matmul.operand else {
                    return;
                };
                let is_narrow = operand.tile_cols() < tiles(matmul.shape.cols);
                let repeats_a_rotation = is_narrow && rotates(&matmul.epilogue, 1);
                if !repeats_a_rotation && self.is_shared_and_small(program, operand) {
                    matmul.operand = Some(self.copy(program, operand));
                } else if is_narrow && is_tall_resident(program, operand) {
                    // Several cores of a row of the grid read each of its tiles.
                    let copy = self.copy(program, operand);
                    require(program, copy, BY_ROWS);
                    matmul.operand = Some(copy);
                }
            }
            _ => {}
        }
    }

    fn is_shared_and_small(&self, program: &Program<FusedOp>, value: Value) -> bool {
        const MIN_READERS: usize = 3;
        const MAX_BYTES_PER_CORE: usize = 32 * 1024;
        let tensor = &program.tensors[value.id];
        is_tall_resident(program, value)
            && tensor.storage.is_constant()
            && self.readers[&value.id] >= MIN_READERS
            && tensor.bytes_per_bank(program.target.cores()) <= MAX_BYTES_PER_CORE
    }

    fn copy(&mut self, program: &mut Program<FusedOp>, value: Value) -> Value {
        let copy = self
            .copies
            .entry(value.id)
            .or_insert_with(|| Map::of(value).emit(program, value.format));
        Value {
            id: copy.id,
            ..value
        }
    }
}

/// Whether it lies in DRAM when the run starts, and has a row of tiles for every core.
fn is_tall_resident(program: &Program<FusedOp>, value: Value) -> bool {
    let is_stored_now = program
        .io
        .stores
        .iter()
        .any(|(_, stored)| stored.id == value.id);
    program.tensors[value.id].storage.is_resident()
        && !is_stored_now
        && value.tile_rows() >= program.target.cores()
}

#[cfg(test)]
mod tests {
    use lensing_graph::AttentionOptions;

    use super::*;
    use crate::passes::testing::{constant, fused, graph, linear, norm, op_names};

    const TALL: usize = 4096;

    #[test]
    fn keys_and_values_are_interleaved_only_if_every_core_reads_them() {
        for (windows, expected) in [(1, Some(Layout::Interleaved)), (16, None)] {
            let g = graph(TALL, 64, |g, x| {
                let [q, k, v] = ["q", "k", "v"].map(|name| linear(g, name, x, 64));
                g.attention(q, k, v, AttentionOptions::heads(1).windows(windows))
                    .unwrap()
            });
            let program = layout(fused(&g));
            let operands = program.items.last().unwrap().kind.op().operands();
            let layouts: Vec<_> = operands
                .iter()
                .map(|x| program.tensors[x.id].layout)
                .collect();
            assert_eq!(layouts, [None, expected, expected]);
        }
    }

    #[test]
    fn a_tall_constant_with_three_readers_is_copied_once() {
        let names = |readers| {
            let g = graph(TALL, 64, |g, mut x| {
                let positions = constant(g, "positions", TALL, 64);
                for _ in 0..readers {
                    x = norm(g, x);
                    x = g.add(x, positions).unwrap();
                }
                x
            });
            op_names(&layout(fused(&g))).join(" ")
        };
        assert_eq!(names(2), "layer_norm map+add layer_norm map+add");
        assert_eq!(
            names(3),
            "layer_norm map map+add layer_norm map+add layer_norm map+add"
        );
    }

    #[test]
    fn a_row_that_every_core_reads_goes_to_dram() {
        for (rows, is_intermediate) in [(TALL, false), (64, true)] {
            let g = graph(rows, 64, |g, x| {
                let sums = g.sum_rows(x).unwrap();
                g.mul(x, sums).unwrap()
            });
            let program = layout(fused(&g));
            let row = program.items.last().unwrap().kind.op().operands()[1];
            assert_eq!(program.tensors[row.id].is_intermediate(), is_intermediate);
        }
    }
}
