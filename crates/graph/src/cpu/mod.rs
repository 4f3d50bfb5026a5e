//! The fp32 reference: what every op means, computed on the host's threads.

pub mod attention;
pub mod convolution;
pub mod elementwise;
pub mod math;
pub mod matmul;
pub mod movement;
pub mod norm;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::ir::rewrite::name_layers;
use crate::ir::{CheckedInputs, Handle, Node, NodeIndex, Nodes, Op, Signature, WeakHandle};
use crate::op::compute;
use crate::{
    Backend, Capture, Constant, Error, Graph, Plan, PlannedOp, Progress, Result, Shape, Stages,
    Tensor,
};

type Values = Arc<Vec<f32>>;

/// An operand: row-major values and their shape.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub values: &'a [f32],
    pub shape: Shape,
}

impl<'a> View<'a> {
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.shape.cols..][..self.shape.cols]
    }
}

/// Calls `work` on the host's threads with the index and the values of each `length` of `out`.
///
/// `work` is not generic, so that rayon's machinery is compiled once and not for every op.
pub fn for_each_chunk(out: &mut [f32], length: usize, work: &(dyn Fn(usize, &mut [f32]) + Sync)) {
    out.par_chunks_mut(length)
        .enumerate()
        .for_each(|(index, chunk)| work(index, chunk));
}

/// The fp32 CPU reference, against which every device is judged. It ignores [`Accuracy`](crate::Accuracy).
#[derive(Clone, Default)]
pub struct Cpu {
    /// Constants and states by id.
    stored: Arc<Mutex<HashMap<u64, (WeakHandle, Values)>>>,
}

impl Cpu {
    /// A backend that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn stored(&self) -> MutexGuard<'_, HashMap<u64, (WeakHandle, Values)>> {
        self.stored.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets go of what no graph and no run can name any more.
    fn sweep(&self) {
        self.stored().retain(|_, (handle, _)| handle.is_alive());
    }

    fn fetch(&self, id: u64) -> Option<Values> {
        self.stored().get(&id).map(|(_, values)| values.clone())
    }

    fn constant(&self, constant: &Constant) -> Result<Values> {
        if let Some(values) = self.fetch(constant.id()) {
            return Ok(values);
        }
        let values = Arc::new(constant.read()?);
        self.stored()
            .insert(constant.id(), (constant.downgrade(), values.clone()));
        Ok(values)
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        "cpu".into()
    }

    fn capture(&self, graph: &Graph, stages: Stages) -> Result<Box<dyn Capture>> {
        let signature = Signature::new(graph, stages)?;
        self.sweep();
        let live = graph.live(stages);
        let live_nodes: Vec<usize> = (0..live.len()).filter(|&index| live[index]).collect();
        let results: Vec<Tensor> = graph.results(stages).map(|(_, x)| x).collect();
        let mut last_use = vec![0; live.len()];
        for &index in &live_nodes {
            let node = &graph.nodes()[index];
            for operand in &node.inputs {
                last_use[operand.index()] = index;
            }
            if let Op::Constant(constant) = &node.op {
                self.constant(constant)?;
            }
        }
        for end in results.iter().chain(graph.stores().iter().map(|(_, x)| x)) {
            last_use[end.index()] = usize::MAX;
        }
        Ok(Box::new(CpuCapture {
            cpu: self.clone(),
            graph: name_layers(graph),
            signature,
            live_nodes,
            last_use,
            results,
        }))
    }
}

struct CpuCapture {
    cpu: Cpu,
    graph: Graph,
    signature: Signature,
    /// The nodes to compute.
    live_nodes: Vec<usize>,
    /// For each node, the last one that reads it.
    last_use: Vec<usize>,
    results: Vec<Tensor>,
}

impl Capture for CpuCapture {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn plan(&self) -> Plan {
        let nodes = || {
            self.live_nodes
                .iter()
                .map(|&index| &self.graph.nodes()[index])
        };
        let computed = nodes().filter(|node| !node.inputs.is_empty());
        let ops: Vec<_> = computed
            .map(|node| PlannedOp::new(&node.scope, node.op.name(), node.shape))
            .collect();
        let constants: HashMap<u64, usize> = nodes()
            .filter_map(|node| match &node.op {
                Op::Constant(constant) => {
                    Some((constant.id(), node.shape.elements() * size_of::<f32>()))
                }
                _ => None,
            })
            .collect();
        Plan::new(ops, constants.values().sum(), 0)
    }

    fn execute(
        &mut self,
        inputs: CheckedInputs<'_>,
        progress: Progress<'_>,
    ) -> Result<Vec<Vec<f32>>> {
        let nodes = self.graph.nodes();
        let place = |index| {
            self.graph
                .inputs()
                .partition_point(|input| input.index() < index)
        };
        let total: f64 = self
            .live_nodes
            .iter()
            .map(|&index| work(&nodes[index]))
            .sum();
        let mut done = 0.0;
        let mut values = vec![Values::default(); nodes.len()];
        // Dead tensors' buffers by length. Fresh pages from the system would cost as much as most ops.
        let mut spare: HashMap<usize, Vec<Vec<f32>>> = HashMap::new();
        for &index in &self.live_nodes {
            let node = &nodes[index];
            values[index] = match &node.op {
                Op::Input => Arc::new(inputs.values(place(index)).to_vec()),
                Op::IndexInput { .. } => continue,
                Op::Constant(constant) => self.cpu.constant(constant)?,
                Op::Load(state) => self.cpu.fetch(inputs.bound(state).id()).ok_or_else(|| {
                    Error::Run(format!(
                        "the state {state:?} is loaded before any run has stored it"
                    ))
                })?,
                op => {
                    let length = node.shape.elements();
                    let mut out = spare
                        .get_mut(&length)
                        .and_then(Vec::pop)
                        .unwrap_or_else(|| vec![0.0; length]);
                    let view = |x: &Tensor| View {
                        values: &values[x.index()],
                        shape: x.shape(),
                    };
                    let operands: Vec<View> = node.inputs.iter().map(view).collect();
                    let given = node
                        .inputs
                        .last()
                        .filter(|&&x| self.graph.index_limit(x).is_some());
                    match (op, given.map(|x| inputs.indices(place(x.index())))) {
                        (Op::PutRows, Some(at)) => {
                            movement::put_rows(operands[0], operands[1], at[0], &mut out)
                        }
                        (_, Some(rows)) => movement::gather_rows(operands[0], rows, &mut out),
                        (_, None) => compute(op, &operands, node.shape, &mut out)?,
                    }
                    Arc::new(out)
                }
            };
            for dead in node
                .inputs
                .iter()
                .filter(|x| self.last_use[x.index()] == index)
            {
                if let Some(buffer) = Arc::into_inner(std::mem::take(&mut values[dead.index()])) {
                    spare.entry(buffer.len()).or_default().push(buffer);
                }
            }
            done += work(node);
            progress((done / total) as f32);
        }
        self.cpu.sweep();
        for (state, x) in self.graph.stores() {
            let state = inputs.bound(state);
            let mut stored = values[x.index()].clone();
            if state.is_rounded {
                let rounded = stored.iter().map(|&x| half::bf16::from_f32(x).to_f32());
                stored = Arc::new(rounded.collect());
            }
            self.cpu
                .stored()
                .insert(state.id(), (state.downgrade(), stored));
        }
        let results: Vec<Values> = self
            .results
            .iter()
            .map(|x| values[x.index()].clone())
            .collect();
        drop(values);
        Ok(results.into_iter().map(Arc::unwrap_or_clone).collect())
    }
}

/// Roughly the multiply-adds in a node, to report progress by.
fn work(node: &Node) -> f64 {
    let per_element = match &node.op {
        Op::IndexInput { .. } => 0,
        Op::MatMul { .. } => node.inputs[0].cols(),
        Op::Conv { .. } => node.inputs[1].cols(),
        Op::Attention(form) => 2 * node.inputs[1].rows() / form.windows,
        _ => 1,
    };
    node.shape.elements() as f64 * per_element as f64
}
