//! Weights files: safetensors, whole or sharded, and PyTorch's zip archives. Values are read only when asked for.

mod pickle;
mod stored;
mod torch;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use safetensors::{Dtype, SafeTensors};
pub use stored::StoredTensor;
use stored::{Bytes, Element};
use xxhash_rust::xxh3::Xxh3;

use crate::{Error, Origin, Result};

/// The cause of a failure to read a file, and the remedy.
type Problem = String;

/// Named tensors, as a file holds them. Collect pairs of name and tensor to make a renamed one.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint(BTreeMap<String, StoredTensor>);

impl Checkpoint {
    /// Opens a safetensors file, the `.index.json` of sharded ones, or a file from `torch.save`.
    ///
    /// Nothing in a PyTorch file is ever run. Its nested dictionaries give dotted names, and whatever is not a tensor
    /// is passed over. The file is mapped, so it must not be rewritten while the checkpoint is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.extension().is_some_and(|extension| extension == "json") {
            let shards = shard_names(path).map_err(in_file(path))?;
            let shards: Result<Vec<_>> =
                shards.iter().map(|shard| Self::open_one(&path.with_file_name(shard))).collect();
            return Ok(shards?.into_iter().flatten().collect());
        }
        Self::open_one(path)
    }

    /// Reads the contents of a weights file that is built into the program.
    pub fn from_static(bytes: &'static [u8]) -> Result<Self> {
        Self::parse(Arc::new(bytes)).map_err(in_file(Path::new("this program")))
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&StoredTensor> {
        self.0.get(name)
    }

    /// All names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A hash of every name and value and of `texts`, in hexadecimal. It reads all the values.
    #[doc(hidden)]
    pub fn fingerprint(&self, texts: &[String]) -> String {
        let names: Vec<&str> = self.names().collect();
        let digests: Vec<_> = names.par_iter().filter_map(|name| Some(self.get(name)?.digest())).collect();
        let mut hash = Xxh3::new();
        for text in names.into_iter().chain(texts.iter().map(String::as_str)) {
            hash.update(text.as_bytes());
            hash.update(&[0]);
        }
        digests.iter().for_each(|digest| hash.update(&digest.to_le_bytes()));
        format!("{:032x}", hash.digest128())
    }

    fn open_one(path: &Path) -> Result<Self> {
        // SAFETY: the mapping is only read, and `open` tells its caller that the file must not change meanwhile.
        let mapped = File::open(path).and_then(|file| Ok((file.metadata()?, unsafe { memmap2::Mmap::map(&file) }?)));
        let (metadata, map) = mapped.map_err(|error| error.to_string()).map_err(in_file(path))?;
        let mut checkpoint = Self::parse(Arc::new(map)).map_err(in_file(path))?;
        checkpoint.0.values_mut().for_each(|tensor| tensor.file = Some(Origin::of_file(&metadata)));
        Ok(checkpoint)
    }

    fn parse(bytes: Bytes) -> Result<Self, Problem> {
        const PICKLE_PROTOCOL: u8 = 0x80;
        match (*bytes).as_ref() {
            [_, _, _, _, _, 0, 0, 0, b'{', ..] => read_safetensors(&bytes),
            [b'P', b'K', ..] => torch::read(&bytes),
            [PICKLE_PROTOCOL, ..] => Err("it is a bare pickle, as PyTorch wrote before 1.6; save it again".into()),
            text if text.starts_with(b"version https://git-lfs") => {
                Err("it is only a Git LFS pointer; run `git lfs pull` in its folder".into())
            }
            _ => Err("it is neither a safetensors nor a PyTorch file; give one of those".into()),
        }
    }
}

/// A line for each tensor, and the totals.
impl std::fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let width = self.names().map(str::len).max().unwrap_or(0).min(100);
        for (name, tensor) in &self.0 {
            writeln!(f, "{:width$}  {:4}  {:?}", name.escape_debug().to_string(), tensor.format(), tensor.dims())?;
        }
        let values: u128 = self.0.values().map(|tensor| tensor.dims().iter().product::<usize>() as u128).sum();
        write!(f, "{} tensors, {values} values", self.0.len())
    }
}

impl FromIterator<(String, StoredTensor)> for Checkpoint {
    fn from_iter<I: IntoIterator<Item = (String, StoredTensor)>>(tensors: I) -> Self {
        Self(tensors.into_iter().collect())
    }
}

impl IntoIterator for Checkpoint {
    type Item = (String, StoredTensor);
    type IntoIter = std::collections::btree_map::IntoIter<String, StoredTensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

fn in_file(path: &Path) -> impl Fn(Problem) -> Error {
    move |problem| Error::Checkpoint { path: path.into(), problem }
}

fn damaged(detail: impl std::fmt::Display) -> Problem {
    format!("the file is truncated or damaged ({detail}); copy or download it again")
}

fn shard_names(index: &Path) -> Result<BTreeSet<String>, Problem> {
    let text = std::fs::read_to_string(index).map_err(|error| error.to_string())?;
    let index: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
    let shards = index["weight_map"].as_object().ok_or("it has no weight_map; give the weights or their folder")?;
    shards
        .values()
        .map(|shard| shard.as_str().map(String::from).ok_or_else(|| damaged("a shard has no name")))
        .collect()
}

fn read_safetensors(bytes: &Bytes) -> Result<Checkpoint, Problem> {
    let (header_length, header) = SafeTensors::read_metadata((**bytes).as_ref()).map_err(damaged)?;
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let element = match info.dtype {
            Dtype::F64 => Element::F64,
            Dtype::F32 => Element::F32,
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::Bf16,
            other => Element::Other(format!("{other:?}")),
        };
        let [start, end] = <[usize; 2]>::from(info.data_offsets).map(|at| size_of::<u64>() + header_length + at);
        let tensor = StoredTensor::contiguous(bytes.clone(), start..end, element, info.shape.clone());
        Ok((name, tensor.ok_or_else(|| damaged("a tensor overruns its data"))?))
    });
    tensors.collect()
}
