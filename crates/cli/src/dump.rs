//! The file that `--dump` writes.

use std::collections::HashMap;

use anyhow::Result;
use lensing::graph::{Matrix, Shape};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// Changes when a stage's name, layout or meaning does.
const VERSION: &str = "1";

/// F32 safetensors, tokens first and channels last. A stage with one channel is a vector.
pub fn safetensors(stages: &[(String, Matrix)]) -> Result<Vec<u8>> {
    dump(stages, |_, shape| shape.cols == 1)
}

/// The same for the ViTs, whose only vector is `output`.
pub fn vit_stages(stages: &[(String, Matrix)]) -> Result<Vec<u8>> {
    dump(stages, |name, _| name == "output")
}

fn dump(stages: &[(String, Matrix)], is_vector: fn(&str, Shape) -> bool) -> Result<Vec<u8>> {
    let dims =
        |name, shape: Shape| if is_vector(name, shape) { vec![shape.elements()] } else { vec![shape.rows, shape.cols] };
    let tensors = stages.iter().map(|(name, stage)| (name.as_str(), dims(name, stage.shape()), stage.values()));
    serialize(tensors, ("lensing_dump", VERSION))
}

/// F32 safetensors from names, sizes and values, with the layout's name and version as metadata.
pub fn serialize<'a>(
    tensors: impl IntoIterator<Item = (&'a str, Vec<usize>, &'a [f32])>,
    (layout, version): (&str, &str),
) -> Result<Vec<u8>> {
    let mut views = Vec::new();
    for (name, dims, values) in tensors {
        views.push((name, TensorView::new(Dtype::F32, dims, bytemuck::cast_slice(values))?));
    }
    Ok(safetensors::serialize(views, Some(HashMap::from([(layout.into(), version.into())])))?)
}
