//! Tiled inference: a model runs on overlapping parts of an image, and what it finds there is merged.
//!
//! An *image tile* is such a part. It has nothing to do with the 32x32 tiles in which a device holds a matrix.
//!
//! ```text
//! Tiling -> TiledRun --next_tile--> ImageTile --prepare, run, finish--> TileResult --add--> TiledRun -> the merged result
//! ```
//!
//! A [`TiledRun`] only keeps the books, so any threads and any devices can run its tiles, in any order.

mod layout;
mod merge;
mod object;
mod run;
mod settings;
mod stitch;
mod tile;

pub use run::{TileProgress, TiledRun};
pub use settings::{TileSize, Tiling};
pub use tile::{ImageTile, TileResult};
