//! `fuse`: from a graph's nodes to the ops that kernels run.
//!
//! A matmul, a map, a move or a stack with a single reader stays *pending*, so that the reader can join it.
//! It is *materialised*, which makes it an op with a tensor, once some reader cannot. Readers are
//! counted over the whole graph, stages included, so keeping the stages changes no fusion and thus no bit.

mod attention;
mod elementwise;
mod kv_cache;
mod masks;
mod matmul;
mod movement;
mod norm;
mod rows;
mod stack;
mod states;
mod stencil;

use lensing_chip::format::Format;
use lensing_graph::ir::{Node, NodeIndex, Nodes, Op};
use lensing_graph::{Axis, Constant, Graph, Stages, Tensor};

use crate::Target;
use crate::error::Result;
use crate::ir::{FusedOp, InputTensor, Io, Program, Storage, Tensors, Value};
use crate::kernels::custom::Custom;
use crate::kernels::map::{Map, convert};
use crate::kernels::matmul::Matmul;
use crate::kernels::top_k::TopK;
use crate::packing::Packing;
use crate::precision::activation_format;
use crate::tiles::tiles;

/// What has become of a node.
enum Lowered {
    Materialised(Value),
    /// It has no tensor yet, because each reader has its own form for it.
    Constant(Constant),
    Matmul(Box<Matmul>),
    Map(Map),
    Move(movement::Move),
    Stack(stack::Stack),
}

impl From<Value> for Lowered {
    fn from(value: Value) -> Self {
        Self::Materialised(value)
    }
}

impl From<Matmul> for Lowered {
    fn from(matmul: Matmul) -> Self {
        Self::Matmul(Box::new(matmul))
    }
}

struct Fuser<'a> {
    program: Program<FusedOp>,
    graph: &'a Graph,
    /// Empty for nodes that are dead, yet to come, or fused into their reader.
    lowered: Vec<Option<Lowered>>,
    reader_counts: Vec<usize>,
    masks: masks::SharedMasks,
}

pub fn fuse(graph: &Graph, stages: Stages, target: Target) -> Result<Program<FusedOp>> {
    let program = Program {
        target,
        tensors: Tensors::default(),
        items: Vec::new(),
        io: Io::default(),
        streams_weights: has_only_gemvs(graph),
        layer: "".into(),
    };
    let mut fuser = Fuser {
        program,
        graph,
        lowered: Vec::new(),
        reader_counts: graph.reader_counts(),
        masks: Default::default(),
    };
    let live = graph.live(stages);
    let is_read = read_nodes(graph, stages, &live);
    for (index, node) in graph.nodes().iter().enumerate() {
        fuser.program.layer = node.scope.clone();
        let lowered = if live[index] {
            Some(fuser.lower(index, node)?)
        } else {
            None
        };
        fuser.lowered.push(lowered);
        fuser.store_after(index)?;
        if fuser.reader_counts[index] > 1 && is_read[index] {
            fuser.materialise(index)?;
        }
    }
    fuser.program.io.inputs = graph.inputs().iter().map(|&x| fuser.input(x)).collect();
    for (_, x) in graph.results(stages) {
        let value = fuser.value(x, Format::Fp32)?;
        fuser.program.tensors[value.id].is_result = true;
        fuser.program.io.results.push(value);
    }
    Ok(fuser.program)
}

/// Any taller matmul makes better use of the L1 than a stream of weights would.
fn has_only_gemvs(graph: &Graph) -> bool {
    let is_matmul =
        |node: &&Node| matches!(node.op, Op::MatMul { .. } | Op::Conv { groups: 1, .. });
    graph
        .nodes()
        .iter()
        .filter(is_matmul)
        .all(|node| tiles(node.shape.rows) == 1)
}

/// For each node, whether a live node or the host reads it.
fn read_nodes(graph: &Graph, stages: Stages, live: &[bool]) -> Vec<bool> {
    let mut is_read = vec![false; live.len()];
    let live_nodes = graph
        .nodes()
        .iter()
        .zip(live)
        .filter(|&(_, &is_live)| is_live);
    let operands = live_nodes.flat_map(|(node, _)| node.inputs.iter().copied());
    for x in operands.chain(graph.results(stages).map(|(_, x)| x)) {
        is_read[x.index()] = true;
    }
    is_read
}

impl<'a> Fuser<'a> {
    fn lower(&mut self, index: usize, node: &Node) -> Result<Lowered> {
        let format = activation_format(node.accuracy);
        Ok(match &node.op {
            Op::Input => self.program.tiled(node.shape, format, Storage::Dram).into(),
            Op::IndexInput { .. } => self
                .program
                .indices(node.shape.rows, 1, Storage::Dram)
                .into(),
            Op::Constant(constant) => Lowered::Constant(constant.clone()),
            Op::Load(state) => self.load(index, state),
            Op::MatMul { transposed } => self.matmul(node, *transposed)?.into(),
            Op::Conv { conv, groups: 1 } => self.conv(node, *conv)?.into(),
            Op::Conv { conv, groups } => self.grouped_conv(node, *conv, *groups)?.into(),
            Op::Pool { conv, pooling } => self.pool(node, *conv, *pooling)?.into(),
            Op::Unary(function) => self.unary(node, *function)?,
            Op::Binary(function) => self.binary(node, *function)?,
            Op::Rope => self.rope(node)?,
            Op::RowNorm { centred, epsilon } => self.row_norm(node, *centred, *epsilon)?.into(),
            Op::GroupNorm { groups, epsilon } => {
                Lowered::Map(self.group_norm(node, *groups, *epsilon)?)
            }
            Op::SumRows => Lowered::Map(self.sum_rows(node)?),
            Op::Attention(attention) => self.attention(index, node, *attention)?,
            Op::GatherRows(rows) => self.gather_rows(node, rows.clone())?,
            Op::TakeRows => self.take_rows(node)?.into(),
            Op::PutRows => self.put_rows(index, node)?.into(),
            Op::GatherElements(elements) => self.gather_elements(node, elements.clone())?,
            Op::SliceColumns { start } => self.slice_columns(node, *start)?,
            Op::Concat(Axis::Rows) if self.suits_stack(index) => self.stack(node)?,
            Op::Concat(axis) => self.concat(node, *axis)?,
            Op::Permute { dims, order } => self.permute(node, dims, order)?,
            &Op::TopK { indices } => {
                let x = self.operand(node, 0)?;
                let x = convert(&mut self.program, x, Format::Fp32);
                self.program
                    .emit(TopK { x, indices }, node.shape, Format::Fp32)
                    .into()
            }
            Op::Custom { op, parameters } => {
                let operands = node
                    .inputs
                    .iter()
                    .map(|&x| self.converted(x, format))
                    .collect::<Result<_>>()?;
                let custom = Custom {
                    op: *op,
                    operands,
                    parameters: parameters.clone(),
                };
                self.program.emit(custom, node.shape, format).into()
            }
        })
    }

    fn node(&self, x: Tensor) -> &'a Node {
        &self.graph.nodes()[x.index()]
    }

    fn readers(&self, index: usize) -> impl Iterator<Item = &Node> {
        self.graph.nodes()[index..]
            .iter()
            .filter(move |node| node.inputs.iter().any(|x| x.index() == index))
    }

    /// The place of `x` among the graph's inputs.
    fn input_place(&self, x: Tensor) -> Option<usize> {
        self.graph.inputs().iter().position(|&input| input == x)
    }

    /// Emits a node's matmul, map, move or stack, if that is pending.
    fn materialise(&mut self, index: usize) -> Result<()> {
        self.materialise_as(index, activation_format(self.graph.nodes()[index].accuracy))
    }

    fn materialise_as(&mut self, index: usize, format: Format) -> Result<()> {
        let readers_layer = std::mem::replace(
            &mut self.program.layer,
            self.graph.nodes()[index].scope.clone(),
        );
        self.lowered[index] = match self.lowered[index].take() {
            Some(Lowered::Matmul(matmul)) => Some(matmul.emit(&mut self.program, format).into()),
            Some(Lowered::Map(map)) => Some(map.emit(&mut self.program, format).into()),
            Some(Lowered::Move(pending)) => Some(pending.emit(&mut self.program)?.into()),
            Some(Lowered::Stack(stack)) => Some(stack.emit(&mut self.program).into()),
            other => other,
        };
        self.program.layer = readers_layer;
        Ok(())
    }

    fn constant(&self, x: Tensor) -> Option<Constant> {
        match &self.lowered[x.index()] {
            Some(Lowered::Constant(constant)) => Some(constant.clone()),
            _ => None,
        }
    }

    /// `x` on the device: as it was computed, or in `format` if it is a constant.
    fn value(&mut self, x: Tensor, format: Format) -> Result<Value> {
        self.materialise(x.index())?;
        match &self.lowered[x.index()] {
            Some(Lowered::Materialised(value)) => Ok(*value),
            Some(Lowered::Constant(constant)) => {
                let pads_with_nan = self.program.target.padding().is_nan();
                Ok(self.program.weights(
                    constant,
                    Packing::Plain {
                        shape: x.shape(),
                        format,
                        pads_with_nan,
                    },
                ))
            }
            _ => unreachable!("a node is fused into its only reader"),
        }
    }

    /// `x` on the device, in `format` whatever it was computed in.
    fn converted(&mut self, x: Tensor, format: Format) -> Result<Value> {
        let value = self.value(x, format)?;
        Ok(convert(&mut self.program, value, format))
    }

    fn operand(&mut self, node: &Node, place: usize) -> Result<Value> {
        self.value(node.inputs[place], activation_format(node.accuracy))
    }

    fn input(&self, x: Tensor) -> InputTensor {
        match (&self.lowered[x.index()], &self.node(x).op) {
            (Some(Lowered::Materialised(value)), Op::Input) => InputTensor::Values(*value),
            (Some(Lowered::Materialised(value)), _) => InputTensor::Indices(*value),
            _ => InputTensor::Unused,
        }
    }
}

#[cfg(test)]
mod tests {
    use lensing_chip::abi::kernels::Operation;
    use lensing_graph::ir::{Binary, Unary};
    use lensing_graph::{AttentionOptions, Shape, State};

    use super::*;
    use crate::passes::testing::{fused, graph, linear, op_names, target};
    use crate::{Options, Precision};

    #[test]
    fn element_wise_readers_become_a_matmuls_epilogue() {
        let g = graph(64, 64, |g, x| {
            let hidden = linear(g, "fc", x, 64);
            let residual = g.add(hidden, x).unwrap();
            g.relu(residual).unwrap()
        });
        assert_eq!(op_names(&fused(&g)), ["matmul+bias+add+relu"]);
    }

    #[test]
    fn a_second_reader_stops_fusion_even_if_it_is_a_stage_that_is_skipped() {
        let g = graph(64, 64, |g, x| {
            let hidden = linear(g, "fc", x, 64);
            g.stage("hidden", hidden);
            g.gelu(hidden).unwrap()
        });
        assert_eq!(op_names(&fused(&g)), ["matmul+bias", "map+gelu"]);
    }

    #[test]
    fn consecutive_moves_become_one() {
        let g = graph(100, 64, |g, x| {
            let some = g.slice_rows(x, 3, 50).unwrap();
            let joined = g.concat(Axis::Rows, some, x).unwrap();
            g.slice_rows(joined, 40, 20).unwrap()
        });
        assert_eq!(op_names(&fused(&g)), ["gather"]);
    }

    #[test]
    fn the_matmuls_of_one_input_before_attention_are_siblings() {
        let g = graph(64, 64, |g, x| {
            let other = g.input(x.shape());
            let q = linear(g, "q", other, 64);
            let [k, v] = ["k", "v"].map(|name| linear(g, name, x, 64));
            g.attention(q, k, v, AttentionOptions::heads(2)).unwrap()
        });
        let ops = fused(&g).items;
        let marked: Vec<_> = ops
            .iter()
            .map(|op| (&*op.layer, op.siblings.is_some()))
            .collect();
        assert_eq!(marked[..3], [("k", true), ("v", true), ("q", false)]);
    }

    #[test]
    fn only_fast_keeps_a_wide_hidden_layer_in_bfp8() {
        let g = graph(64, 64, |g, x| {
            let hidden = linear(g, "up", x, 2048);
            linear(g, "down", hidden, 64)
        });
        for (precision, format) in [
            (Precision::Exact, Format::Bf16),
            (Precision::Fast, Format::Bfp8),
        ] {
            let target = Target {
                options: Options {
                    precision,
                    ..Options::default()
                },
                ..target()
            };
            assert_eq!(
                fuse(&g, Stages::Skip, target).unwrap().items[0].out.format,
                format
            );
        }
    }

    #[test]
    fn an_activation_passes_a_permutation_to_join_its_matmul() {
        let g = graph(64, 64, |g, x| {
            let squares = linear(g, "up", x, 256);
            let pixels = g.reshape(squares, Shape::new(256, 64)).unwrap();
            g.gelu(pixels).unwrap()
        });
        let padded = crate::passes::pad::pad(&g).unwrap();
        assert_eq!(op_names(&fused(&padded)), ["matmul+bias+gelu", "gather"]);
    }

    #[test]
    fn a_matmul_writes_a_narrow_state_itself_unless_an_output_needs_all_its_bits() {
        let names = |is_output: bool| {
            let g = graph(64, 64, |g, x| {
                let features = linear(g, "fc", x, 64);
                g.stage("features", features);
                let state = State::bfp8_eligible("features", features.shape());
                g.store(&state, features).unwrap();
                if is_output { features } else { x }
            });
            let mut target = target();
            target.options.precision = Precision::Fast;
            op_names(&fuse(&g, Stages::Skip, target).unwrap())
        };
        assert_eq!(names(false), ["matmul+bias"]);
        assert_eq!(names(true), ["matmul+bias", "map"]);
    }

    #[test]
    fn every_plain_function_has_an_operation_of_its_name() {
        assert_eq!(
            elementwise::named(Unary::SignedLog),
            Some(Operation::SignedLog)
        );
        assert_eq!(
            elementwise::named(Binary::Maximum),
            Some(Operation::Maximum)
        );
        assert_eq!(elementwise::named("Cosh"), None);
    }
}
