//! Element-wise ops: their kinds, what they mean, and how a model adds them.
//!
//! A device runs a function without constants by the ABI's `Operation` of the same name.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2};

use super::Op;
use crate::cpu::elementwise::{combine, map};
use crate::cpu::{View, math};
use crate::{Accuracy, Graph, Result, Shape, Tensor};

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// `x * scale + offset`.
    Affine {
        /// The factor.
        scale: f32,
        /// The addend.
        offset: f32,
    },
    /// `x` held within two bounds, which may be infinite. ReLU is a case of this.
    Clamp {
        /// The least result.
        min: f32,
        /// The greatest result.
        max: f32,
    },
    /// `x Φ(x)`, with the normal distribution's Φ.
    Gelu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x sigmoid(linear x + cubic x³)`: SiLU, and both approximations of GELU.
    Gated {
        /// The factor on `x`.
        linear: f32,
        /// The factor on its cube.
        cubic: f32,
    },
    /// `|x|`.
    Abs,
    /// The greatest whole number that is not above `x`.
    Floor,
    /// `exp(x)`.
    Exp,
    /// `ln(x)`, for positive `x`.
    Log,
    /// `sign(x) ln(1 + |x|)`.
    SignedLog,
    /// `sin(x)`.
    Sin,
    /// `1 / x`.
    Reciprocal,
    /// `1 / sqrt(x)`, for positive `x`.
    Rsqrt,
}

/// A function of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Subtract,
    /// `a * b`.
    Multiply,
    /// The larger.
    Maximum,
    /// The smaller.
    Minimum,
    /// `a / b`, for `b` other than zero.
    Divide,
    /// One where `a > b`, and zero elsewhere.
    Greater,
    /// `a` where `b` is positive, and zero elsewhere, even if `a` is infinite there.
    Keep,
}

impl Unary {
    /// GELU in PyTorch's `tanh` approximation.
    pub fn gelu_tanh() -> Self {
        // (1 + tanh z) / 2 is the sigmoid of 2z.
        let linear = 2.0 * FRAC_2_PI.sqrt();
        Self::Gated {
            linear,
            cubic: linear * 0.044_715,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Affine { .. } => "affine",
            Self::Clamp {
                min: 0.0,
                max: f32::INFINITY,
            } => "relu",
            Self::Clamp { .. } => "clamp",
            Self::Gelu => "gelu",
            Self::Sigmoid => "sigmoid",
            Self::Gated {
                linear: 1.0,
                cubic: 0.0,
            } => "silu",
            Self::Gated { cubic: 0.0, .. } => "quick_gelu",
            Self::Gated { .. } => "gelu_tanh",
            Self::Abs => "abs",
            Self::Floor => "floor",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::SignedLog => "signed_log",
            Self::Sin => "sin",
            Self::Reciprocal => "reciprocal",
            Self::Rsqrt => "rsqrt",
        }
    }

    pub(super) fn compute(self, x: &[f32], out: &mut [f32]) {
        match self {
            Self::Affine { scale, offset } => map(x, out, |x| x * scale + offset),
            Self::Clamp { min, max } => map(x, out, |x| x.clamp(min, max)),
            Self::Gelu => map(x, out, math::gelu),
            Self::Sigmoid => map(x, out, |x| 1.0 / (1.0 + math::exp(-x))),
            Self::Gated { linear, cubic } => map(x, out, |x| {
                x / (1.0 + math::exp(-x * (linear + cubic * x * x)))
            }),
            Self::Abs => map(x, out, f32::abs),
            Self::Floor => map(x, out, f32::floor),
            Self::Exp => map(x, out, math::exp),
            Self::Log => map(x, out, f32::ln),
            Self::SignedLog => map(x, out, |x| x.abs().ln_1p().copysign(x)),
            Self::Sin => map(x, out, f32::sin),
            Self::Reciprocal => map(x, out, f32::recip),
            Self::Rsqrt => map(x, out, |x| x.sqrt().recip()),
        }
    }
}

impl Binary {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Subtract => "subtract",
            Self::Multiply => "multiply",
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
            Self::Divide => "divide",
            Self::Greater => "greater",
            Self::Keep => "keep",
        }
    }

    /// Whether its operands can change places.
    pub fn is_commutative(self) -> bool {
        matches!(
            self,
            Self::Add | Self::Multiply | Self::Maximum | Self::Minimum
        )
    }

    pub(super) fn compute(self, a: View, b: View, shape: Shape, out: &mut [f32]) {
        match self {
            Self::Add => combine(a, b, shape, out, |a, b| a + b),
            Self::Subtract => combine(a, b, shape, out, |a, b| a - b),
            Self::Multiply => combine(a, b, shape, out, |a, b| a * b),
            Self::Maximum => combine(a, b, shape, out, f32::max),
            Self::Minimum => combine(a, b, shape, out, f32::min),
            Self::Divide => combine(a, b, shape, out, |a, b| a / b),
            Self::Greater => combine(a, b, shape, out, |a, b| f32::from(a > b)),
            Self::Keep => combine(a, b, shape, out, |a, b| if b > 0.0 { a } else { 0.0 }),
        }
    }
}

/// Adds an element-wise op by its kind.
pub trait Elementwise {
    /// `function` of each element of `x`.
    fn unary(&mut self, function: Unary, x: Tensor) -> Result<Tensor>;

    /// `function` of each pair. An operand with one row or one column is repeated along that axis.
    fn binary(&mut self, function: Binary, a: Tensor, b: Tensor) -> Result<Tensor>;
}

impl Elementwise for Graph {
    fn unary(&mut self, function: Unary, x: Tensor) -> Result<Tensor> {
        if let Unary::Clamp { min, max } = function {
            self.require(min <= max, || {
                format!("cannot clamp between {min} and {max}")
            })?;
        }
        self.add_node(Op::Unary(function), vec![x], x.shape())
    }

    fn binary(&mut self, function: Binary, a: Tensor, b: Tensor) -> Result<Tensor> {
        let agree = |m: usize, n: usize| m == n || m == 1 || n == 1;
        self.require(
            agree(a.rows(), b.rows()) && agree(a.cols(), b.cols()),
            || format!("cannot {} {} and {}", function.name(), a.shape(), b.shape()),
        )?;
        self.add_node(
            Op::Binary(function),
            vec![a, b],
            Shape::new(a.rows().max(b.rows()), a.cols().max(b.cols())),
        )
    }
}

impl Graph {
    /// `x * scale + offset`.
    pub fn affine(&mut self, x: Tensor, scale: f32, offset: f32) -> Result<Tensor> {
        self.unary(Unary::Affine { scale, offset }, x)
    }

    /// `x` held between `min` and `max`.
    pub fn clamp(&mut self, x: Tensor, min: f32, max: f32) -> Result<Tensor> {
        self.unary(Unary::Clamp { min, max }, x)
    }

    /// `max(x, 0)`.
    pub fn relu(&mut self, x: Tensor) -> Result<Tensor> {
        self.clamp(x, 0.0, f32::INFINITY)
    }

    /// The exact GELU.
    pub fn gelu(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Gelu, x)
    }

    /// `a + b`. An operand with one row or one column is repeated along that axis.
    pub fn add(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`, repeated as in [`Graph::add`].
    pub fn sub(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Subtract, a, b)
    }

    /// `a * b` element by element, repeated as in [`Graph::add`].
    pub fn mul(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Multiply, a, b)
    }

    /// `a / b` for `b` other than zero, repeated as in [`Graph::add`].
    pub fn div(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Divide, a, b)
    }

    /// One where `a > b` and zero elsewhere, repeated as in [`Graph::add`].
    pub fn greater(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Greater, a, b)
    }

    /// One where `a` equals `b` and zero elsewhere, repeated as in [`Graph::add`].
    pub fn equal(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let (above, below) = (self.greater(a, b)?, self.greater(b, a)?);
        let differs = self.add(above, below)?;
        self.affine(differs, -1.0, 1.0)
    }

    /// PyTorch's `where`: `a` where `condition` is one and `b` where it is zero, all repeated as in [`Graph::add`].
    pub fn select(&mut self, condition: Tensor, a: Tensor, b: Tensor) -> Result<Tensor> {
        let otherwise = self.affine(condition, -1.0, 1.0)?;
        let a = self.binary(Binary::Keep, a, condition)?;
        let b = self.binary(Binary::Keep, b, otherwise)?;
        self.add(a, b)
    }

    /// The larger of each pair of elements, repeated as in [`Graph::add`].
    pub fn maximum(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Maximum, a, b)
    }

    /// The smaller of each pair of elements, repeated as in [`Graph::add`].
    pub fn minimum(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.binary(Binary::Minimum, a, b)
    }

    /// `1 / (1 + exp(-x))`.
    pub fn sigmoid(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Sigmoid, x)
    }

    /// `x sigmoid(x)`, also called swish.
    pub fn silu(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(
            Unary::Gated {
                linear: 1.0,
                cubic: 0.0,
            },
            x,
        )
    }

    /// `x sigmoid(1.702 x)`, as in CLIP.
    pub fn quick_gelu(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(
            Unary::Gated {
                linear: 1.702,
                cubic: 0.0,
            },
            x,
        )
    }

    /// GELU in PyTorch's `tanh` approximation.
    pub fn gelu_tanh(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::gelu_tanh(), x)
    }

    /// `tanh(x)`.
    pub fn tanh(&mut self, x: Tensor) -> Result<Tensor> {
        let doubled = self.affine(x, 2.0, 0.0)?;
        let sigmoid = self.sigmoid(doubled)?;
        self.affine(sigmoid, 2.0, -1.0)
    }

    /// `exp(x)`.
    pub fn exp(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Exp, x)
    }

    /// `ln(x)`, for positive `x`.
    pub fn log(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Log, x)
    }

    /// `sign(x) ln(1 + |x|)`.
    pub fn signed_log(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::SignedLog, x)
    }

    /// `sin(x)`.
    pub fn sin(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Sin, x)
    }

    /// `cos(x)`.
    pub fn cos(&mut self, x: Tensor) -> Result<Tensor> {
        let shifted = self.with_accuracy(Accuracy::Fp32, |g| g.affine(x, 1.0, FRAC_PI_2))?;
        self.sin(shifted)
    }

    /// `|x|`.
    pub fn abs(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Abs, x)
    }

    /// The greatest whole number that is not above `x`.
    pub fn floor(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Floor, x)
    }

    /// `1 / x`, for `x` other than zero.
    pub fn reciprocal(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Reciprocal, x)
    }

    /// `sqrt(x)`, for `x` from zero up.
    pub fn sqrt(&mut self, x: Tensor) -> Result<Tensor> {
        let inverse = self.rsqrt(x)?;
        self.reciprocal(inverse)
    }

    /// `1 / sqrt(x)`, for positive `x`.
    pub fn rsqrt(&mut self, x: Tensor) -> Result<Tensor> {
        self.unary(Unary::Rsqrt, x)
    }
}
