//! One module for each kernel. It has the op that the `fuse` pass emits, and turns that into a
//! launch: it splits the work, lays out the scratch memory and fills in the arguments.

pub mod attention;
pub mod custom;
pub mod elementwise;
pub mod gather;
pub mod index;
pub mod map;
pub mod matmul;
pub mod norm;
pub mod relative;
mod scratch;
pub mod select;
pub mod shuffle;
pub mod splice;
pub mod spread;
pub mod stencil;
pub mod top_k;

use crate::error::Result;
use crate::ir::{Launch, Program, Value};

/// What the passes need of every op.
pub trait KernelOp {
    /// For listings, with whatever is fused into it.
    fn name(&self) -> String;

    fn operands(&self) -> Vec<Value>;

    /// Appends the launches that make `out`.
    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()>;
}

macro_rules! op_kinds {
    ($($module:ident::$op:ident),* $(,)?) => {
        /// Every op that some kernel runs.
        #[derive(Clone, Debug)]
        pub enum OpKind {
            $($op(Box<$module::$op>)),*
        }

        impl OpKind {
            pub fn op(&self) -> &dyn KernelOp {
                match self {
                    $(Self::$op(op) => &**op),*
                }
            }
        }

        $(impl From<$module::$op> for OpKind {
            fn from(op: $module::$op) -> Self {
                Self::$op(Box::new(op))
            }
        })*
    };
}

op_kinds! {
    attention::Attention,
    custom::Custom,
    gather::Gather,
    index::Index,
    map::ColumnSums,
    map::Map,
    matmul::Matmul,
    norm::Norm,
    relative::Relative,
    select::Select,
    shuffle::Shuffle,
    splice::Splice,
    spread::Spread,
    stencil::Stencil,
    top_k::TopK,
}
