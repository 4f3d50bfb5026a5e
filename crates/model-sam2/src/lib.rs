//! SAM 2 and SAM 2.1, as transformers has them, and the click [`Head`] and the [`Tracker`] that SAM 3 shares with them.
//!
//! ```text
//! patches -> Hiera -> neck -> three feature maps, which stay on the device
//!                                      v
//! clicks, a box -> prompt encoder -> two-way transformer -> mask decoder -> four masks and their predicted IoUs
//! ```
//!
//! Only what `lensing` exports from here is a stable interface.

#![forbid(unsafe_code)]

mod config;
mod head;
mod hiera;
mod model;
mod neck;
mod pixels;
pub mod sines;
mod tracker;
mod z_order;

pub use config::HeadConfig;
pub use head::{Batch, Features, Head, Replay};
pub use model::FAMILY;
pub use tracker::{Frame, TrackPass, Tracker};
pub use z_order::cells as cells_in_z_order;
