//! Element-wise ops, as the `map` kernel and the epilogues of other kernels run them.
//!
//! An [`Operation`] is a case of `run_fused_ops` in `c/tile/elementwise.c`, which the compiler checks.

shared! {
    /// What an op makes of the value `x`, with the constants `c` and an operand `y`.
    pub enum Operation {
        /// `x c[0] + c[1]`.
        Affine = 0,
        /// `max(x, c[0])`.
        AtLeast = 1,
        /// `min(x, c[0])`.
        AtMost = 2,
        /// `x Φ(x)`, to within 0.001.
        Gelu = 3,
        /// `1 / (1 + exp(-x))`.
        Sigmoid = 4,
        /// `exp(x)`, up to 2¹²⁷.
        Exp = 5,
        /// `ln(x)`.
        Log = 6,
        /// `sign(x) ln(1 + |x|)`.
        SignedLog = 7,
        /// `sin(x)`.
        Sin = 8,
        /// `1 / x`.
        Reciprocal = 9,
        /// `1 / sqrt(x)`.
        Rsqrt = 10,
        /// `x + y`.
        Add = 11,
        /// `x - y`.
        Subtract = 12,
        /// `y - x`.
        SubtractFrom = 13,
        /// `x y`.
        Multiply = 14,
        /// `x y`, with each pair of columns as a complex number.
        Rotate = 15,
        /// `x / (1 + 2^(c[0] x + c[1] x³))`.
        Gated = 16,
        /// `|x|`.
        Abs = 17,
        /// The greatest whole number that is not above `x`.
        Floor = 18,
        /// `x y + z`, where `z` is the operand after `y`.
        MultiplyAdd = 19,
        /// `max(x, y)`.
        Maximum = 20,
        /// `min(x, y)`.
        Minimum = 21,
        /// `x / y`.
        Divide = 22,
        /// One where `x > y`, and zero elsewhere.
        Greater = 23,
        /// `x` where `y > 0`, and zero elsewhere.
        Keep = 24,
        /// GELU's `tanh` approximation, to within 0.0001.
        GeluTanh = 25,
        /// `x / (1 + 2^(c[0] x))`, to within 0.02%.
        Swish = 26,
    }

    /// One op, with its arguments.
    pub struct ElementwiseOp {
        /// What it computes.
        pub operation: Operation,
        /// Which operand is `y`. Operand 0 is `x` itself.
        pub operand: u32,
        /// The bits of `c`.
        pub constants: [u32; 2],
    }

    /// Room for fused ops in one command.
    pub const MAX_FUSED_OPS: u32 = 8;

    /// Ops that follow each other on a tile in Dst.
    pub struct FusedOps {
        /// How many are used.
        pub count: u32,
        /// Whether a ReLU follows them, which the packer does for free.
        pub relu: u32,
        /// The ops.
        pub list: [ElementwiseOp; MAX_FUSED_OPS as usize],
    }
}
