//! From what a user calls a model to its files on disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::hub::Repository;
use crate::{Error, ErrorKind, Result};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const SHARD_INDEX: &str = "model.safetensors.index.json";
/// The usual names of weights, the most preferred first.
const WEIGHTS: [&str; 4] = ["model.safetensors", SHARD_INDEX, "sam3.pt", "pytorch_model.bin"];
const WEIGHTS_EXTENSIONS: [&str; 5] = ["safetensors", "pt", "pth", "bin", "ckpt"];

/// A weights file, and what lies beside it.
pub struct ModelFiles {
    pub weights: PathBuf,
    pub config: Option<PathBuf>,
    pub tokenizer: Option<PathBuf>,
}

impl ModelFiles {
    /// Finds a file, a folder or a Hub model. `check_config` can refuse a Hub model before its weights are fetched.
    pub fn find(model: &Path, default_revision: &str, check_config: fn(&Path) -> Result<()>) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::beside(weights_in(model)?));
        }
        if model.exists() {
            return Ok(Self::beside(model.into()));
        }
        let id = model.to_str().filter(|_| !has_weights_extension(model));
        let repository = id.and_then(|id| Repository::parse(id, default_revision)).ok_or_else(|| {
            let remedy = "give a folder, a weights file, a Hub id such as facebook/sam3, mini or synthetic";
            Error::new(ErrorKind::Model, format!("there is no model {model:?}; {remedy}"))
        })?;
        Self::from_hub(&repository, check_config)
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
        if weights.ends_with(SHARD_INDEX) {
            for shard in shards(&weights) {
                repository.fetch(&shard)?;
            }
        }
        Ok(Self::beside(weights))
    }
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
