//! A network's stages against a golden file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use lensing::graph::{Checkpoint, Matrix};
use lensing::{Image, Prompt, Sam3};
use safetensors::SafeTensors;

use crate::answers::with_example;
use crate::relative_error;

/// The greatest relative error that each stage may have.
pub struct Limits {
    /// For a stage that is not listed.
    pub any: f64,
    /// Stages with a limit of their own.
    pub except: &'static [(&'static str, f64)],
}

impl Limits {
    /// The limit of one stage.
    pub fn of(&self, stage: &str) -> f64 {
        self.except
            .iter()
            .find(|except| except.0 == stage)
            .map_or(self.any, |except| except.1)
    }
}

/// What a model's own code computed for one image and prompt. Where it has `NAME.rows`, it keeps only those rows of `NAME`.
pub struct Golden {
    path: PathBuf,
    bytes: Vec<u8>,
    about: HashMap<String, String>,
}

impl Golden {
    /// Reads a file from `tools/goldens.py`.
    pub fn open(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap();
        let about = SafeTensors::read_metadata(&bytes)
            .unwrap()
            .1
            .metadata()
            .clone()
            .unwrap_or_default();
        Self {
            path: path.into(),
            bytes,
            about,
        }
    }

    /// The image and the prompt that it was made for.
    pub fn request(&self) -> (Image, Prompt) {
        let image = Image::open(self.path.with_file_name(&self.about["image"])).unwrap();
        let examples: Vec<([f32; 4], bool)> =
            self.about.get("examples").map_or(Vec::new(), |examples| {
                serde_json::from_str(examples).unwrap()
            });
        let prompt = examples
            .into_iter()
            .fold(Prompt::new(&self.about["prompts"]), with_example);
        (image, prompt)
    }

    /// Runs `model` on that request, and asserts that every stage is within `limits`.
    pub fn assert_reproduced_by(&self, model: &mut Sam3, limits: &Limits) {
        let (image, prompt) = self.request();
        self.assert_near(
            model.segment_with_stages(&image, prompt).unwrap().stages(),
            limits,
        );
    }

    /// Asserts that `stages` has every stage of the golden, within `limits`.
    pub fn assert_near(&self, stages: &[(String, Matrix)], limits: &Limits) {
        self.assert_part_near("", stages, limits);
    }

    /// The same for the golden's stages whose names start with `prefix`, which those of `stages` and `limits` lack.
    pub fn assert_part_near(&self, prefix: &str, stages: &[(String, Matrix)], limits: &Limits) {
        let golden = Checkpoint::open(&self.path).unwrap();
        let mut over = Vec::new();
        let is_wanted = |name: &&str| name.starts_with(prefix) && !name.ends_with(".rows");
        let names: Vec<_> = golden.names().filter(is_wanted).collect();
        assert!(!names.is_empty(), "no stage starts with {prefix:?}");
        for name in names {
            let (_, stage) = stages
                .iter()
                .find(|stage| stage.0 == name[prefix.len()..])
                .unwrap_or_else(|| panic!("no stage {name}"));
            let error = self.error(name, stage);
            let limit = limits.of(&name[prefix.len()..]);
            println!("{name:16} {error:9.2e} of {limit}");
            over.extend((error > limit).then_some(name));
        }
        assert!(over.is_empty(), "over their limits: {over:?}");
    }

    /// The relative error of `values` as the stage `name`. They must be finite.
    pub fn error(&self, name: &str, values: &Matrix) -> f64 {
        assert!(
            values.values().iter().all(|value| value.is_finite()),
            "{name} is not finite"
        );
        let rows = self
            .rows(name)
            .unwrap_or_else(|| (0..values.shape().rows).collect());
        let got = rows.into_iter().flat_map(|row| values.row(row)).copied();
        let golden = Checkpoint::open(&self.path).unwrap();
        relative_error(got, golden.get(name).unwrap().values())
    }

    fn rows(&self, name: &str) -> Option<Vec<usize>> {
        let rows = SafeTensors::deserialize(&self.bytes)
            .unwrap()
            .tensor(&format!("{name}.rows"))
            .ok()?;
        Some(
            rows.data()
                .as_chunks()
                .0
                .iter()
                .map(|&row| u32::from_le_bytes(row) as usize)
                .collect(),
        )
    }
}
