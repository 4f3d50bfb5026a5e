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
    let mut views = Vec::new();
    for (name, stage) in stages {
        let Shape { rows, cols } = stage.shape();
        let dims = if cols == 1 { vec![rows] } else { vec![rows, cols] };
        views.push((name, TensorView::new(Dtype::F32, dims, bytemuck::cast_slice(stage.values()))?));
    }
    Ok(safetensors::serialize(views, Some(HashMap::from([("lensing_dump".into(), VERSION.into())])))?)
}
