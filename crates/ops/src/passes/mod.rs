//! The compiler's passes. None touches a device.

pub mod allocate;
mod arena;
pub mod block;
pub mod encode;
pub mod fuse;
pub mod hazards;
pub mod layout;
pub mod pad;
pub mod prefetch;
pub mod schedule;
#[cfg(test)]
pub mod testing;
