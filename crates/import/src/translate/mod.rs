//! From ONNX's operators to the few ops of a [`Net`]. Each file has the table of one family.

mod arithmetic;
mod attention;
mod call;
mod col2im;
mod constants;
mod convolutions;
mod indexing;
mod norms;
mod products;
mod reductions;
mod resize;
mod shapes;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use self::call::Call;
use crate::ir::{Id, Net, Op};
use crate::onnx::{Body, File, Node, lies_in};

type Operator<T> = (&'static str, fn(&mut Net, &Call) -> Result<T>);

const WITH_ONE_RESULT: [&[Operator<Id>]; 9] = [
    arithmetic::OPERATORS,
    constants::OPERATORS,
    convolutions::OPERATORS,
    indexing::OPERATORS,
    norms::OPERATORS,
    products::OPERATORS,
    reductions::OPERATORS,
    shapes::OPERATORS,
    &[
        ("Col2Im", col2im::col2im),
        ("Resize", resize::resize),
        ("RotaryEmbedding", attention::rotary_embedding),
    ],
];
const WITH_MANY_RESULTS: &[Operator<Vec<Id>>] = &[
    ("Attention", attention::attention),
    ("LayerNormalization", norms::layer_norm),
    ("Split", shapes::split),
    ("TopK", reductions::top_k),
];
const BRANCH: &str = "If";

/// The ONNX operators that can be imported, in alphabetical order.
pub fn operators() -> Vec<&'static str> {
    let tables = WITH_ONE_RESULT.into_iter().flatten();
    let mut names: Vec<_> = tables.map(|(name, _)| *name).collect();
    names.extend(WITH_MANY_RESULTS.iter().map(|(name, _)| *name));
    names.push(BRANCH);
    names.sort_unstable();
    names
}

/// A tensor of the file, and the module that made it.
type Known = (Id, Arc<str>);

struct Translator<'a> {
    net: Net,
    opset: i64,
    /// None for what a refused node would have given.
    values: HashMap<&'a str, Option<Known>>,
    /// The tensors that some node reads, and the outputs.
    wanted: HashSet<&'a str>,
    /// For each module, the last of its tensors that is read outside it.
    results: HashMap<String, Id>,
    /// Where each operator was refused for each cause.
    refusals: BTreeMap<(&'a str, String), Vec<String>>,
}

/// The net of `file` for inputs of these shapes. It fails with a list of every node that it cannot take.
pub fn translate(file: &File, shapes: &[Vec<usize>]) -> Result<Net> {
    let mut translator = Translator {
        net: Net::default(),
        opset: file.opset,
        values: HashMap::new(),
        wanted: HashSet::new(),
        results: HashMap::new(),
        refusals: BTreeMap::new(),
    };
    for (place, (port, dims)) in file.inputs.iter().zip(shapes).enumerate() {
        let input = translator.net.add(Op::Input(place), &[], dims, port.kind)?;
        translator
            .values
            .insert(&port.name, Some((input, "".into())));
    }
    let outputs = translator.body(&file.body);
    translator.report()?;
    let outputs = outputs?.into_iter().flatten();
    let mut net = translator.net;
    net.outputs = file.body.outputs.iter().cloned().zip(outputs).collect();
    // A tensor that ends several modules is named after the innermost.
    net.stages = translator.results.into_iter().collect();
    net.stages
        .sort_by_key(|(name, x)| (*x, usize::MAX - name.len(), name.clone()));
    net.stages.dedup_by_key(|(_, x)| *x);
    Ok(net)
}

impl<'a> Translator<'a> {
    fn body(&mut self, body: &'a Body) -> Result<Vec<Option<Id>>> {
        let operands = body.nodes.iter().flat_map(|node| &node.inputs);
        let wanted = operands.chain(&body.outputs).map(String::as_str);
        self.wanted.extend(wanted.filter(|name| !name.is_empty()));
        for (name, array) in &body.initializers {
            let constant = self.net.constant(array.clone());
            self.values.insert(name, Some((constant, "".into())));
        }
        for node in &body.nodes {
            let module = self.module_of(node);
            self.net.module = module.clone();
            let results = self.node(node).unwrap_or_else(|error| {
                let place = if module.is_empty() {
                    &node.name
                } else {
                    &*module
                };
                let key = (node.operator.as_str(), format!("{error:#}"));
                self.refusals.entry(key).or_default().push(place.into());
                Vec::new()
            });
            for (place, name) in node.outputs.iter().enumerate() {
                let known = results.get(place).map(|&x| (x, module.clone()));
                self.values.insert(name, known);
            }
        }
        self.net.module = "".into();
        body.outputs.iter().map(|name| self.read(name)).collect()
    }

    /// A node that an optimiser made is put with its weights, or else with its operand.
    fn module_of(&self, node: &Node) -> Arc<str> {
        let of_weights = node
            .inputs
            .iter()
            .find_map(|name| name.strip_suffix(".weight"));
        let of_operand = || {
            let mut operands = node.inputs.iter();
            let (_, module) = operands.find_map(|name| self.values.get(&**name)?.as_ref())?;
            Some(&**module)
        };
        let module = node.module.as_deref().or(of_weights).or_else(of_operand);
        module.unwrap_or_default().into()
    }

    /// The tensor called `name`, unless its node was refused.
    fn read(&mut self, name: &str) -> Result<Option<Id>> {
        let known = self.values.get(name);
        let Some((x, maker)) =
            known.with_context(|| format!("nothing gives the tensor {name:?}"))?
        else {
            return Ok(None);
        };
        let ends = maker.match_indices('.').map(|(at, _)| at);
        for module in ends.chain([maker.len()]).map(|end| &maker[..end]) {
            if self.net.array(*x).is_none() && !lies_in(&self.net.module, module) {
                let last = self.results.entry(module.into()).or_insert(*x);
                *last = (*x).max(*last);
            }
        }
        Ok(Some(*x))
    }

    /// Its results, or none if an operand's node was refused.
    fn node(&mut self, node: &'a Node) -> Result<Vec<Id>> {
        let operator = node.operator.as_str();
        let mut tables = WITH_ONE_RESULT.into_iter().flatten();
        let single = tables.find(|(name, _)| *name == operator);
        let many = WITH_MANY_RESULTS.iter().find(|(name, _)| *name == operator);
        if single.is_none() && many.is_none() && operator != BRANCH {
            bail!(match operator {
                "Compress" | "NonMaxSuppression" | "Unique" => constants::SHAPE_BY_VALUES,
                _ => "lensing lacks this operator",
            });
        }
        let mut call = Call {
            node,
            inputs: Vec::new(),
            opset: self.opset,
        };
        for name in &node.inputs {
            let input = (!name.is_empty()).then(|| self.read(name)).transpose()?;
            if input == Some(None) {
                return Ok(Vec::new());
            }
            call.inputs.push(input.flatten());
        }
        let results = match (single, many) {
            (Some((_, build)), _) => vec![build(&mut self.net, &call)?],
            (_, Some((_, build))) => build(&mut self.net, &call)?,
            _ => match self.branch(&call)? {
                Some(results) => results,
                None => return Ok(Vec::new()),
            },
        };
        let mut further = node.outputs.iter().enumerate().skip(results.len());
        if let Some((place, _)) = further.find(|(_, name)| self.wanted.contains(name.as_str())) {
            bail!("its result {place} is not supported");
        }
        Ok(results)
    }

    /// The results of the branch that a constant chooses.
    fn branch(&mut self, call: &Call<'a>) -> Result<Option<Vec<Id>>> {
        let name = match call.fixed_number(&self.net, 0, "condition")? {
            Some(0.0) => "else_branch",
            _ => "then_branch",
        };
        let body = call
            .node
            .attributes
            .get(name)
            .and_then(|found| found.body.as_ref());
        let results = self.body(body.with_context(|| format!("it lacks its {name}"))?)?;
        Ok(results.into_iter().collect())
    }

    fn report(&self) -> Result<()> {
        const MAX_PLACES: usize = 3;
        let line = |((operator, cause), places): (&(&str, String), &Vec<String>)| {
            let mut places = places.clone();
            places.dedup();
            let more = places.len().saturating_sub(MAX_PLACES);
            places.truncate(MAX_PLACES);
            let more = (more > 0).then(|| format!(" and {more} more"));
            match places.join(", ") {
                places if places.is_empty() => format!("{operator} ({cause})"),
                places => format!(
                    "{operator} in {places}{} ({cause})",
                    more.unwrap_or_default()
                ),
            }
        };
        let lines: Vec<String> = self.refusals.iter().map(line).collect();
        if !lines.is_empty() {
            bail!("not supported: {}", lines.join("; "));
        }
        Ok(())
    }
}
