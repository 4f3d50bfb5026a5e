//! Reading an ONNX file into nodes and arrays. Nothing here knows what an operator means.

mod modules;
mod proto;
mod tensor;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use prost::Message;

pub use self::modules::lies_in;
use self::tensor::Folders;
pub use self::tensor::number;
use crate::{Array, Kind};

/// The versions of the standard operators whose meanings `translate` has.
const OPSETS: std::ops::RangeInclusive<i64> = 13..=29;

/// An input of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the file.
    pub name: String,
    /// What its elements are.
    pub kind: Kind,
    /// The length of each axis, if the file gives a rank.
    pub dims: Option<Vec<Dim>>,
}

/// The length of an axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// The model was exported for this one.
    Fixed(usize),
    /// Each run chooses. The name may be empty.
    Free(String),
}

impl Dim {
    /// The length, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Free(_) => None,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.name, self.kind)?;
        if let Some(dims) = &self.dims {
            let size = |dim: &Dim| match dim {
                Dim::Fixed(size) => size.to_string(),
                Dim::Free(name) if name.is_empty() => "?".into(),
                Dim::Free(name) => name.clone(),
            };
            let sizes: Vec<String> = dims.iter().map(size).collect();
            write!(f, " of [{}]", sizes.join(", "))?;
        }
        f.write_str(")")
    }
}

pub struct File {
    pub opset: i64,
    pub inputs: Vec<Port>,
    pub body: Body,
    pub external: Vec<PathBuf>,
}

/// The model's graph, or a branch in it.
pub struct Body {
    pub initializers: Vec<(String, Array)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<String>,
}

pub struct Node {
    /// With its domain in front, unless that is the standard one.
    pub operator: String,
    pub name: String,
    pub module: Option<String>,
    /// An empty name stands for one that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: HashMap<String, Attribute>,
}

/// The operator says which field counts.
pub struct Attribute {
    pub float: f32,
    pub int: i64,
    pub text: String,
    pub floats: Vec<f32>,
    pub ints: Vec<i64>,
    pub tensor: Option<Array>,
    pub body: Option<Body>,
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Reads the `bytes` of a model, whose external data lies beside `path`.
pub fn read(bytes: Vec<u8>, path: Option<&Path>) -> Result<File> {
    const DAMAGED: &str = "it is no ONNX model, or is damaged or cut short";
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a pointer of Git LFS; fetch the model with `git lfs pull`"
    );
    let model = proto::Model::decode(prost::bytes::Bytes::from(bytes)).ok();
    let model = model.context(DAMAGED)?;
    let graph = model.graph.context(DAMAGED)?;
    let mut sets = model.opset_import.iter();
    let opset = sets.find(|set| is_standard(&set.domain));
    let opset = opset
        .context("it states no opset of the standard operators")?
        .version;
    ensure!(
        OPSETS.contains(&opset),
        "its opset is {opset}; export it with an opset_version from {} to {}",
        OPSETS.start(),
        OPSETS.end()
    );
    let is_given = |input: &&proto::ValueInfo| {
        let mut stored = graph.initializer.iter();
        stored.all(|tensor| tensor.name != input.name)
    };
    let ports = graph.input.iter().filter(is_given);
    let ports = ports.map(|input| port(input).with_context(|| format!("the input {}", input.name)));
    let inputs = ports.collect::<Result<_>>()?;
    let folders = path.map(Folders::of).transpose()?.unwrap_or_default();
    Ok(File {
        opset,
        inputs,
        body: body(graph, &folders)?,
        external: folders.opened.take().into_iter().collect(),
    })
}

fn port(input: &proto::ValueInfo) -> Result<Port> {
    let stated = input.value_type.as_ref();
    let tensor = stated.and_then(|stated| stated.tensor_type.as_ref());
    let tensor = tensor.context("only tensors are supported")?;
    let dim = |dim: &proto::Dimension| match dim.dim_value.map(usize::try_from) {
        Some(Ok(size)) => Dim::Fixed(size),
        _ => Dim::Free(dim.dim_param.clone()),
    };
    Ok(Port {
        name: input.name.clone(),
        kind: number(tensor.elem_type.into())?.kind(),
        dims: (tensor.shape.as_ref()).map(|shape| shape.dim.iter().map(dim).collect()),
    })
}

fn body(graph: proto::Graph, folders: &Folders) -> Result<Body> {
    let initializer = |tensor: proto::Tensor| {
        let array = tensor::decode(&tensor, folders);
        let array = array.with_context(|| format!("the tensor {}", tensor.name))?;
        Ok((tensor.name, array))
    };
    let initializers = graph.initializer.into_iter().map(initializer);
    let nodes = graph.node.into_iter().map(|stored| node(stored, folders));
    Ok(Body {
        initializers: initializers.collect::<Result<_>>()?,
        nodes: nodes.collect::<Result<_>>()?,
        outputs: graph.output.into_iter().map(|output| output.name).collect(),
    })
}

fn node(stored: proto::Node, folders: &Folders) -> Result<Node> {
    let module = modules::module_of(&stored);
    let attribute = |stored: proto::Attribute| {
        let tensor = stored.t.map(|tensor| tensor::decode(&tensor, folders));
        let attribute = Attribute {
            float: stored.f,
            int: stored.i,
            text: String::from_utf8_lossy(&stored.s).into(),
            floats: stored.floats,
            ints: stored.ints,
            tensor: tensor.transpose()?,
            body: stored.g.map(|graph| body(graph, folders)).transpose()?,
        };
        Ok((stored.name, attribute))
    };
    let attributes = stored.attribute.into_iter().map(attribute);
    let attributes = attributes
        .collect::<Result<_>>()
        .with_context(|| format!("the {} {}", stored.op_type, stored.name))?;
    Ok(Node {
        operator: if is_standard(&stored.domain) {
            stored.op_type
        } else {
            format!("{}.{}", stored.domain, stored.op_type)
        },
        name: stored.name,
        module,
        inputs: stored.input,
        outputs: stored.output,
        attributes,
    })
}
