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
    dump(stages, |_, shape| dims(shape, shape.cols == 1))
}

/// The same for the ViTs, whose only vector is `output`.
pub fn vit_stages(stages: &[(String, Matrix)]) -> Result<Vec<u8>> {
    dump(stages, |name, shape| dims(shape, name == "output"))
}

/// The same for a tracker, with the axes of the code that each model follows: transformers for SAM 2, and else Meta's.
pub fn track_stages(stages: &[(String, Matrix)], is_sam2: bool) -> Result<Vec<u8>> {
    dump(stages, |name, shape| match name.split_once('.') {
        Some((_, "pointer")) if is_sam2 => vec![1, shape.rows, shape.cols],
        frame_and_name => dims(
            shape,
            matches!(frame_and_name, Some((_, "iou" | "object_logit"))),
        ),
    })
}

fn dims(shape: Shape, is_vector: bool) -> Vec<usize> {
    if is_vector {
        vec![shape.elements()]
    } else {
        vec![shape.rows, shape.cols]
    }
}

fn dump(stages: &[(String, Matrix)], dims: impl Fn(&str, Shape) -> Vec<usize>) -> Result<Vec<u8>> {
    let mut views = Vec::new();
    for (name, stage) in stages {
        let values = bytemuck::cast_slice(stage.values());
        views.push((
            name,
            TensorView::new(Dtype::F32, dims(name, stage.shape()), values)?,
        ));
    }
    Ok(safetensors::serialize(
        views,
        Some(HashMap::from([("lensing_dump".into(), VERSION.into())])),
    )?)
}
