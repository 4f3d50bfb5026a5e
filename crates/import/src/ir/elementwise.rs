//! Functions of one and of two elements, and what the host makes of them.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Abs,
    Floor,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Erf,
    Tanh,
    Sigmoid,
    Gelu,
    /// `x sigmoid(linear x + cubic x³)`.
    Gated {
        linear: f32,
        cubic: f32,
    },
    /// The first is not above the second.
    Clamp(f32, f32),
    /// A device has no use for this, except around a softmax.
    IsNan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pair {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Greater,
    Equal,
}

impl Function {
    pub const SILU: Self = Self::Gated {
        linear: 1.0,
        cubic: 0.0,
    };
    /// `(1 + tanh z) / 2` is the sigmoid of `2z`, so the factor is `2 sqrt(2 / π)`.
    pub const GELU_TANH: Self = Self::Gated {
        linear: 1.595_769,
        cubic: 1.595_769 * 0.044_715,
    };

    pub fn kind(self, of: Kind) -> Kind {
        match self {
            Self::Abs | Self::Floor | Self::Clamp(..) => of,
            Self::IsNan => Kind::Bool,
            _ => Kind::Float,
        }
    }

    pub fn apply(self, x: f64) -> f64 {
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        match self {
            Self::Abs => x.abs(),
            Self::Floor => x.floor(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Erf => erf(x),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => sigmoid(x),
            Self::Gelu => x * (1.0 + erf(x * FRAC_1_SQRT_2)) / 2.0,
            Self::Gated { linear, cubic } => {
                x * sigmoid(x * (f64::from(linear) + f64::from(cubic) * x * x))
            }
            Self::Clamp(min, max) => x.clamp(min.into(), max.into()),
            Self::IsNan => f64::from(x.is_nan()),
        }
    }
}

/// By the series `2 exp(-x²) / sqrt(π) Σ x (2x²)ⁿ / (2n + 1)!!`, whose terms have one sign.
fn erf(x: f64) -> f64 {
    /// From here on the result rounds to one.
    const FLAT: f64 = 6.0;
    let x = x.clamp(-FLAT, FLAT);
    let (mut term, mut total, mut odd) = (x, x, 1.0);
    while term.abs() > total.abs() * f64::EPSILON {
        odd += 2.0;
        term *= 2.0 * x * x / odd;
        total += term;
    }
    total * (-x * x).exp() * std::f64::consts::FRAC_2_SQRT_PI
}

impl Pair {
    pub fn kind(self, a: Kind, b: Kind) -> Kind {
        match self {
            Self::Greater | Self::Equal => Kind::Bool,
            _ => a.max(b),
        }
    }

    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::Greater => f64::from(a > b),
            Self::Equal => f64::from(a == b),
        }
    }

    /// None for a division by zero.
    pub fn apply_to_ints(self, a: i64, b: i64) -> Option<i64> {
        Some(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.checked_div(b)?,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::Greater => i64::from(a > b),
            Self::Equal => i64::from(a == b),
        })
    }
}
