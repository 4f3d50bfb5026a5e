//! Fused element-wise ops, as the `map` kernel and the epilogues of other kernels run them.

use std::f32::consts::LOG2_E;

use lensing_chip::abi::kernels::{ElementwiseOp, FusedOps, MAX_FUSED_OPS, Operation};

/// An op that takes up to two constants.
pub fn unary(operation: Operation, constants: [f32; 2]) -> ElementwiseOp {
    ElementwiseOp {
        operation,
        operand: 0,
        constants: constants.map(f32::to_bits),
    }
}

/// `x * scale + offset`.
pub fn affine(scale: f32, offset: f32) -> ElementwiseOp {
    unary(Operation::Affine, [scale, offset])
}

/// `max(x, min)`.
pub fn at_least(min: f32) -> ElementwiseOp {
    unary(Operation::AtLeast, [min, 0.0])
}

/// An op that takes the kernel's operand at this place.
pub fn binary(operation: Operation, operand: usize) -> ElementwiseOp {
    ElementwiseOp {
        operation,
        operand: operand as u32,
        constants: [0; 2],
    }
}

/// Whether `more` ops can follow these in one launch.
pub fn has_room(ops: &[ElementwiseOp], more: usize) -> bool {
    ops.len() + more <= MAX_FUSED_OPS as usize
}

/// What reports call these ops: PyTorch's names, where it has them.
pub fn names(ops: &[ElementwiseOp]) -> impl Iterator<Item = String> {
    ops.iter().map(|op| match op.operation {
        _ if *op == at_least(0.0) => "relu".into(),
        Operation::AtLeast => "clamp_min".into(),
        Operation::AtMost => "clamp_max".into(),
        Operation::Rotate => "rope".into(),
        Operation::SubtractFrom => "subtract".into(),
        Operation::MultiplyAdd => "multiply, add".into(),
        Operation::Gated if f32::from_bits(op.constants[1]) != 0.0 => "gelu_tanh".into(),
        Operation::Gated | Operation::Swish if f32::from_bits(op.constants[0]) == -LOG2_E => {
            "silu".into()
        }
        Operation::Gated | Operation::Swish => "quick_gelu".into(),
        Operation::GeluTanh => "gelu_tanh".into(),
        Operation::SignedLog => "signed_log".into(),
        operation => operation.name().to_lowercase(),
    })
}

/// The ops that the vector unit must run. The packer does a final ReLU for nothing.
fn on_vector_unit(ops: &[ElementwiseOp]) -> &[ElementwiseOp] {
    ops.strip_suffix(&[at_least(0.0)]).unwrap_or(ops)
}

/// Roughly what the vector unit spends on one tile.
pub fn cycles(ops: &[ElementwiseOp]) -> usize {
    let cycles = |op: &ElementwiseOp| match op.operation {
        Operation::Affine | Operation::Abs => 100,
        Operation::AtLeast | Operation::AtMost => 130,
        Operation::Add | Operation::Subtract | Operation::SubtractFrom | Operation::Multiply => 130,
        Operation::Rotate | Operation::Maximum | Operation::Minimum => 170,
        Operation::Gelu | Operation::GeluTanh => 450,
        Operation::Swish => 700,
        _ => 900,
    };
    on_vector_unit(ops).iter().map(cycles).sum()
}

pub fn encode(all: &[ElementwiseOp]) -> FusedOps {
    let ops = on_vector_unit(all);
    let mut encoded = FusedOps {
        count: ops.len() as u32,
        relu: (ops != all).into(),
        ..FusedOps::default()
    };
    encoded.list[..ops.len()].copy_from_slice(ops);
    encoded
}
