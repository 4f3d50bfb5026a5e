//! The Tensix backend: a compiler from graphs to command buffers, and the code that runs those.
//!
//! [`compile`] needs no device. Each of its `passes` is a function on the plain data of `ir`:
//!
//! ```text
//! pad -> fuse -> layout -> block -> schedule -> allocate -> encode
//! ```
//!
//! `kernels` knows what each kernel needs. Only `device` touches a card: it uploads the weights,
//! last of all, and replays the commands.
//!
//! Internal to lensing: nothing here is a stable interface.

#![forbid(unsafe_code)]

mod compile;
mod device;
mod error;
mod ir;
mod kernels;
mod packing;
mod passes;
mod precision;
mod report;
mod roofline;
mod target;
mod tiles;

pub use compile::{Compiled, compile, trace};
pub use device::{Tensix, vet};
pub use precision::Precision;
pub use roofline::{BANK_BYTES_PER_SECOND, LINK_BYTES_PER_CYCLE};
pub use target::{Options, Target};
pub use tiles::{tilise, unpack};
