//! Tensors, ops and what they mean, with an fp32 CPU reference.
//!
//! A model builds a [`Graph`] from [`Weights`] and the shared [`layers`], has a [`Backend`] capture it once, and
//! runs the [`Capture`] as often as it likes.
//!
//! ```
//! use lensing_graph::{Backend, Constant, Cpu, Graph, Input, Shape, Stages};
//!
//! let mut g = Graph::new();
//! let x = g.input(Shape::new(1, 2));
//! let w = g.constant(&Constant::new("w", Shape::new(2, 1), vec![3.0, 4.0]));
//! let y = g.matmul(x, w)?;
//! g.output("y", y);
//!
//! let mut capture = Cpu::new().capture(&g, Stages::Skip)?;
//! let mut outputs = capture.run(&[Input::Values(&[1.0, 2.0])], &mut |_| ())?;
//! assert_eq!(outputs.take("y")?.values(), [11.0]);
//! # Ok::<(), lensing_graph::Error>(())
//! ```

mod backend;
mod builder;
mod config;
mod convolution;
mod cpu;
mod custom;
mod error;
mod functions;
mod graph;
mod handle;
mod host;
pub mod ir;
pub mod layers;
mod matrix;
mod op;
mod origin;
mod part;
mod plan;
mod positions;
mod sampling;
mod shape;
mod signature;
mod sliding;
pub mod store;
pub mod table;
mod timing;
mod upsampling;
mod weights;

pub use backend::{Backend, Capture, Input, Outputs, Progress, Stages};
pub use builder::{AttentionBias, AttentionOptions};
pub use config::Config;
pub use cpu::Cpu;
pub use custom::CustomOp;
pub use error::{Error, Result};
pub use graph::{Graph, Tensor};
pub use handle::{Constant, State};
pub use matrix::Matrix;
pub use op::{Accuracy, MASKED, NO_ROW, TopK};
pub use plan::{Plan, PlannedOp};
pub use positions::{rope_1d, rope_2d, rope_table};
pub use sampling::Corners;
pub use shape::{Axis, Conv, Grid, Shape};
pub use sliding::{Sliding, Sweep};
pub use weights::Weights;
