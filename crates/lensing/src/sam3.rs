//! SAM 3's entry in the registry. Unlike other models, it loads from a bare weights file.

use lensing_model::{Family, Model, Source, TaskKind};
use lensing_model_sam3::{BUILT_IN, Parts, Sam3};
use lensing_weights::KnownRepository;

use crate::Result;

pub const REPOSITORY: KnownRepository = KnownRepository {
    id: "facebook/sam3",
    revision: "3c879f39826c281e95690f02c7821c4de09afae7",
    alternative: "use open weights: add --masks (in Python, masks=True) to find phrases with OWL-ViT and cut them \
                  out with a model for clicks, or try the model `mini`",
};
/// What Meta calls its own checkpoint.
pub const WEIGHTS_FILE: &str = "sam3.pt";

pub const FAMILY: Family = Family {
    name: "SAM 3",
    model_types: &["sam3", "sam3_video"],
    tasks: &[TaskKind::Segment, TaskKind::Click, TaskKind::Track],
    load,
    built_in: BUILT_IN,
};

fn load(source: Source) -> Result<Box<dyn Model>> {
    Ok(Box::new(Sam3::new(
        Parts::open(source.files)?,
        source.backend,
    )?))
}
