//! An imported model for one set of shapes: its graph, and how the host arranges what goes in and what comes out.

use lensing_graph::ir::Nodes;
use lensing_graph::{Capture, Graph, Input, Matrix, Outputs, Progress, Stages};
use lensing_model::{Error, Result};

use crate::ir::Axis;
use crate::view::{Offsets, View};
use crate::{Array, Kind};

/// The largest whole number from which fp32 has every one below.
const MAX_EXACT: u64 = 1 << 24;

/// An input of the graph: some elements of the model's input at `place`.
pub struct Feed {
    pub place: usize,
    pub offsets: Offsets,
}

/// An output or a stage.
pub struct Output {
    pub name: String,
    /// Those that are computed later have higher ones. An output follows the module that gives it.
    pub rank: usize,
    pub values: Values,
}

pub enum Values {
    /// They depend on no input.
    Known(Array),
    /// A view of the graph's next result.
    Computed(Kind, View),
}

impl Values {
    /// None if it needs a matrix, and there is no further one.
    fn take(&self, matrices: &mut impl Iterator<Item = (String, Matrix)>) -> Option<Array> {
        Some(match self {
            Self::Known(array) => array.clone(),
            Self::Computed(kind, view) => {
                let values = view.offsets.gather(matrices.next()?.1.values());
                Array::of_floats(&view.dims, values).cast(*kind)
            }
        })
    }
}

/// A model's graph for inputs of certain shapes, as [`Onnx::import`](crate::Onnx::import) gives it.
pub struct Program {
    graph: Graph,
    feeds: Vec<Feed>,
    /// The indices of gathers, which are the graph's first results.
    indices: Vec<(Axis, Values)>,
    /// The model's outputs, and then any stages.
    results: Vec<Output>,
    /// The name and the shape of each input.
    pub(crate) inputs: Vec<(String, Vec<usize>)>,
}

impl Program {
    pub(crate) fn new(
        graph: Graph,
        feeds: Vec<Feed>,
        indices: Vec<(Axis, Values)>,
        results: Vec<Output>,
    ) -> Self {
        Self {
            graph,
            feeds,
            indices,
            results,
            inputs: Vec::new(),
        }
    }

    /// What a device captures, inspects or profiles.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The shape of each input.
    pub fn shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.inputs.iter().map(|(_, dims)| &dims[..])
    }

    /// Whether it was imported for inputs of the shapes of these.
    pub fn fits(&self, inputs: &[Array]) -> bool {
        self.shapes().eq(inputs.iter().map(Array::dims))
    }

    /// Runs a capture of its graph. The `inputs` come in the model's order, and so do the results, with their names.
    pub fn run(
        &self,
        capture: &mut (dyn Capture + 'static),
        inputs: &[Array],
        progress: Progress<'_>,
    ) -> Result<Vec<(String, Array)>> {
        self.execute(inputs, |values| capture.run(values, progress))
    }

    /// Like [`Program::run`], but lets NaN through, and gives outputs and stages in the order in which they are computed.
    pub fn stages(
        &self,
        capture: &mut (dyn Capture + 'static),
        inputs: &[Array],
    ) -> Result<Vec<(String, Array)>> {
        let results = self.execute(inputs, |values| capture.run_unchecked(values, &mut |_| ()))?;
        let mut results: Vec<_> = self.results.iter().zip(results).collect();
        results.sort_by_key(|(output, _)| output.rank);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    fn execute(
        &self,
        inputs: &[Array],
        run: impl FnOnce(&[Input]) -> lensing_graph::Result<Outputs>,
    ) -> Result<Vec<(String, Array)>> {
        let values = self.arrange(inputs)?;
        if self.graph.results(Stages::Keep).next().is_none() {
            return Ok(self.collect([]));
        }
        let values: Vec<Input> = values.iter().map(|values| Input::Values(values)).collect();
        let mut matrices = run(&values)?.into_iter();
        for (axis, indices) in &self.indices {
            let indices = indices.take(&mut matrices).expect("the graph gives them");
            check_indices(axis, &indices)?;
        }
        Ok(self.collect(matrices))
    }

    /// The values of each input of the graph.
    fn arrange(&self, inputs: &[Array]) -> Result<Vec<Vec<f32>>> {
        if !self.fits(inputs) {
            return Err(Error::input(format!(
                "the model was imported for {:?}, and is given {inputs:?}",
                self.inputs
            )));
        }
        for ((name, _), array) in self.inputs.iter().zip(inputs) {
            let is_vast = |value: &i64| value.unsigned_abs() > MAX_EXACT;
            if array.kind() == Kind::Int && array.to_ints().iter().any(is_vast) {
                return Err(Error::input(format!(
                    "the input {name} holds an integer beyond ±2^24, which fp32 cannot carry"
                )));
            }
        }
        let values: Vec<Vec<f32>> = inputs.iter().map(Array::to_floats).collect();
        let feeds = self.feeds.iter();
        Ok(feeds
            .map(|feed| feed.offsets.gather(&values[feed.place]))
            .collect())
    }

    /// The results in the model's shapes, from those of the graph. Stages are left out if the run has none.
    pub(crate) fn collect(
        &self,
        matrices: impl IntoIterator<Item = (String, Matrix)>,
    ) -> Vec<(String, Array)> {
        let mut matrices = matrices.into_iter();
        let result =
            |output: &Output| Some((output.name.clone(), output.values.take(&mut matrices)?));
        self.results.iter().map_while(result).collect()
    }
}

/// Negative indices count from the end.
fn check_indices(Axis { length, module }: &Axis, indices: &Array) -> Result<()> {
    let range = -(*length as i64)..*length as i64;
    let Some(index) = indices
        .to_ints()
        .into_iter()
        .find(|index| !range.contains(index))
    else {
        return Ok(());
    };
    let module = if module.is_empty() {
        "the model"
    } else {
        module
    };
    Err(Error::input(format!(
        "a gather in {} is given the index {index}, and its axis has {length} places",
        module.escape_debug()
    )))
}
