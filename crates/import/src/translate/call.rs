//! One use of an ONNX operator: its operands and its attributes, each read with a check.

use anyhow::{Context, Result, ensure};

use crate::Array;
use crate::array::checked_count;
use crate::ir::{Id, Net};
use crate::onnx::{Attribute, Node};

pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Option<Id>>,
    pub opset: i64,
}

/// A place among `length`, which counts from the end if it is negative.
pub fn place(index: i64, length: usize) -> Result<usize> {
    let from_start = if index < 0 {
        index + length as i64
    } else {
        index
    };
    let found = usize::try_from(from_start).ok().filter(|&at| at < length);
    found.with_context(|| format!("{index} is no place among {length}"))
}

/// `axes` as distinct places among `rank`.
pub fn places(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = place(axis, rank)?;
        ensure!(!found.contains(&axis), "the axes {axes:?} repeat");
        found.push(axis);
    }
    Ok(found)
}

/// `numbers` as lengths, each within the limit for an axis.
pub fn sizes(numbers: &[i64]) -> Result<Vec<usize>> {
    let size = |&number: &i64| {
        let size = usize::try_from(number).ok();
        checked_count(&[size.with_context(|| format!("{number} is no size"))?])
    };
    numbers.iter().map(size).collect()
}

impl Call<'_> {
    pub fn optional(&self, place: usize) -> Option<Id> {
        self.inputs.get(place).copied().flatten()
    }

    pub fn input(&self, place: usize) -> Result<Id> {
        let input = self.optional(place);
        input.with_context(|| format!("it lacks its operand {place}"))
    }

    /// Every operand, of which there must be some.
    pub fn all(&self) -> Result<Vec<Id>> {
        (0..self.inputs.len().max(1))
            .map(|at| self.input(at))
            .collect()
    }

    /// The operand at `place`, if it is given. It must be a constant, and messages call it `role`.
    pub fn fixed(&self, net: &Net, place: usize, role: &str) -> Result<Option<Array>> {
        let Some(x) = self.optional(place) else {
            return Ok(None);
        };
        let array = net.array(x);
        let array =
            array.with_context(|| format!("it takes its {role} from the values of an input"))?;
        crate::fold::require_room(array.dims())?;
        Ok(Some(array.clone()))
    }

    pub fn required(&self, net: &Net, place: usize, role: &str) -> Result<Array> {
        let array = self.fixed(net, place, role)?;
        array.with_context(|| format!("it lacks its {role}"))
    }

    /// The one element of a constant operand, if it is given.
    pub fn fixed_number(&self, net: &Net, place: usize, role: &str) -> Result<Option<f32>> {
        let array = self.fixed(net, place, role)?;
        let number = |array: Array| {
            array
                .scalar()
                .with_context(|| format!("its {role} is no single number"))
        };
        array.map(number).transpose()
    }

    /// The integers that later opsets take as an operand, and earlier ones as the attribute `name`.
    pub fn list(&self, net: &Net, place: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let operand = self.fixed(net, place, name)?.map(|array| array.to_ints());
        Ok(operand.or_else(|| self.ints(name)))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.node.attributes.get(name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |found| found.int)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    /// An attribute that must be at least one.
    pub fn positive(&self, name: &str, default: i64) -> Result<usize> {
        let size = sizes(&[self.int(name, default)])?[0];
        ensure!(size > 0, "its {name} must be positive");
        Ok(size)
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |found| found.float)
    }

    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.attribute(name).map_or(default, |found| &found.text)
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|found| found.ints.clone())
    }

    /// The first operand, and its axis that the attribute `axis` names.
    pub fn operand_and_axis(&self, net: &Net, default: i64) -> Result<(Id, usize)> {
        let x = self.input(0)?;
        Ok((x, place(self.int("axis", default), net.rank(x))?))
    }
}
