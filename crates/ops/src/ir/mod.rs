//! The plain data that passes hand to each other.

mod launch;
mod patch;
mod program;
mod tensor;

pub use launch::{Access, Block, EarlyReads, Launch, LaunchBuilder, Mode, arguments_mut};
pub use patch::{ExtentField, MaskInput, PatchPoint, PatchValue};
pub use program::{FusedOp, InputTensor, Io, Program, Siblings};
pub use tensor::{Layout, Storage, TensorId, TensorInfo, Tensors, Value};
