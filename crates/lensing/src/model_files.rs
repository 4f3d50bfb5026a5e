//! From what a user calls a model to its files on disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::hub::Repository;
use crate::{Error, ErrorKind, Result, Sam3};

/// The revision of [`Sam3::DEFAULT_MODEL`] that is used unless another is named.
const SAM3_REVISION: &str = "3c879f39826c281e95690f02c7821c4de09afae7";
const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
/// The usual names of weights, the most preferred first.
const WEIGHTS: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "sam3.pt",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
const WEIGHTS_EXTENSIONS: [&str; 5] = ["safetensors", "pt", "pth", "bin", "ckpt"];

/// A weights file, and what lies beside it.
pub struct ModelFiles {
    pub weights: PathBuf,
    pub config: Option<PathBuf>,
    pub tokenizer: Option<PathBuf>,
}

impl ModelFiles {
    /// Finds a file, a folder or a Hub model. `check_config` can refuse a Hub model before its weights are fetched.
    pub fn find(model: &Path, check_config: fn(&Path) -> Result<()>) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::beside(weights_in(model)?));
        }
        if model.exists() {
            return Ok(Self::beside(model.into()));
        }
        Self::from_hub(&repository(model)?, check_config)
    }

    fn beside(weights: PathBuf) -> Self {
        let sibling = |name| Some(weights.with_file_name(name)).filter(|path| path.exists());
        Self { config: sibling(CONFIG), tokenizer: sibling(TOKENIZER), weights }
    }

    fn from_hub(repository: &Repository, check_config: fn(&Path) -> Result<()>) -> Result<Self> {
        // Cached weights in any form are used as they are, with whatever lies beside them, and nothing is asked.
        let weights = match WEIGHTS.iter().find_map(|name| repository.cached(name)) {
            Some(weights) => weights,
            None => download(repository, check_config)?,
        };
        if weights.extension().is_some_and(|extension| extension == "json") {
            for shard in shards(&weights) {
                repository.fetch(&shard)?;
            }
        }
        Ok(Self::beside(weights))
    }
}

/// The Hub model that `model`, which is no file or folder, names.
pub fn repository(model: &Path) -> Result<Repository> {
    let id = model.to_str().filter(|_| !has_weights_extension(model));
    let revision = if id == Some(Sam3::DEFAULT_MODEL) { SAM3_REVISION } else { "main" };
    id.and_then(|id| Repository::parse(id, revision)).ok_or_else(|| {
        let remedy = "give a folder, a weights file or a Hub id such as facebook/sam3, or for SAM 3 mini or synthetic, \
                      or for LocateAnything synthetic-locate";
        Error::new(ErrorKind::Model, format!("there is no model {model:?}; {remedy}"))
    })
}

/// Fetches the weights last, so that their presence in the cache shows that the rest is there too.
fn download(repository: &Repository, check_config: fn(&Path) -> Result<()>) -> Result<PathBuf> {
    if let Some(config) = repository.fetch(CONFIG)? {
        check_config(&config)?;
    }
    repository.fetch(TOKENIZER)?;
    let weights = WEIGHTS.iter().find_map(|name| repository.fetch(name).transpose());
    weights.unwrap_or_else(|| Err(repository.failure("no weights are there; check the name and the revision")))
}

/// The files that an index lists. Reading the weights reports an index that is damaged.
fn shards(index: &Path) -> BTreeSet<String> {
    let index: serde_json::Value =
        serde_json::from_slice(&std::fs::read(index).unwrap_or_default()).unwrap_or_default();
    let names =
        index["weight_map"].as_object().into_iter().flat_map(|map| map.values()).filter_map(|name| name.as_str());
    names.filter(|name| !name.contains('/')).map(String::from).collect()
}

fn has_weights_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| WEIGHTS_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// The weights under a usual name, or else the only weights file.
fn weights_in(folder: &Path) -> Result<PathBuf> {
    if let Some(path) = WEIGHTS.iter().map(|name| folder.join(name)).find(|path| path.exists()) {
        return Ok(path);
    }
    let refuse = |problem: String| Error::new(ErrorKind::Model, format!("the folder {} {problem}", folder.display()));
    let entries = folder.read_dir().map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let mut files: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(|path| has_weights_extension(path)).collect();
    match files.len() {
        0 => Err(refuse("holds no weights; give one with a .safetensors or .pt file".into())),
        1 => Ok(files.remove(0)),
        count => Err(refuse(format!("holds {count} weights files; name the one to use"))),
    }
}
