//! A graph as backends see it: its nodes, the rewrites that they share, and how they run and time
//! a capture.
//!
//! A model needs none of this, and none of it is a stable interface.

pub mod rewrite;

pub use crate::cpu::math::vectorised;
pub use crate::graph::{NodeIndex, Nodes};
pub use crate::handle::{Handle, HasOrigin, WeakHandle};
pub use crate::host::WithHostFunctions;
pub use crate::op::{Attention, Bias, Binary, Elementwise, Node, Op, Pooling, Unary};
pub use crate::origin::Origin;
pub use crate::part::{Known, Part};
pub use crate::signature::{CheckedInputs, Signature};
pub use crate::timing::{Selection, TimedOp, TimedRun};
