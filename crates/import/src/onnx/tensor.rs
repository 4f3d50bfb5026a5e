//! A tensor's values, from the model's file or from one beside it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::proto::{Tensor, entry};
use crate::array::{Array, checked_count};
use crate::number::Number;

/// The format with this number in `TensorProto.DataType`.
pub fn number(data_type: i64) -> Result<Number> {
    Ok(match data_type {
        1 => Number::F32,
        2 => Number::Unsigned(1),
        3 => Number::Signed(1),
        4 => Number::Unsigned(2),
        5 => Number::Signed(2),
        6 => Number::Signed(4),
        7 => Number::Signed(8),
        9 => Number::Bool,
        10 => Number::F16,
        11 => Number::F64,
        12 => Number::Unsigned(4),
        13 => Number::Unsigned(8),
        16 => Number::Bf16,
        8 => bail!("strings are not supported"),
        14 | 15 => bail!("complex numbers are not supported"),
        _ => bail!("the data type {data_type} is not supported; export the model in floats"),
    })
}

/// The folders in which a model's external data may lie.
#[derive(Default)]
pub struct Folders {
    /// The one that holds the model's name, if it came from a file.
    named: Option<PathBuf>,
    /// That one and the one that holds the file itself, with their links followed. They differ in the Hub's cache.
    real: Vec<PathBuf>,
    /// The files that have been read.
    pub opened: RefCell<BTreeSet<PathBuf>>,
}

impl Folders {
    pub fn of(model: &Path) -> Result<Self> {
        let named = std::path::absolute(model)?.with_file_name("");
        Ok(Self {
            real: vec![
                named.canonicalize()?,
                model.canonicalize()?.with_file_name(""),
            ],
            named: Some(named),
            opened: RefCell::default(),
        })
    }

    fn open(&self, location: &str) -> Result<File> {
        let folder = self.named.as_ref().context("the model is in no folder")?;
        let outside = "it lies outside the model's folder";
        let mut parts = Path::new(location).components();
        ensure!(
            parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            outside
        );
        let path = folder
            .join(location)
            .canonicalize()
            .context("keep that file beside the model")?;
        ensure!(self.real.iter().any(|real| path.starts_with(real)), outside);
        // Opening a pipe would wait for ever.
        ensure!(path.is_file(), "it is no regular file");
        self.opened.borrow_mut().insert(path.clone());
        Ok(File::open(path)?)
    }

    fn read(&self, tensor: &Tensor, location: &str, length: usize) -> Result<Vec<u8>> {
        let file = self.open(location)?;
        let field = |key| entry(&tensor.external_data, key).map(str::parse::<u64>);
        let offset = field("offset").transpose()?.unwrap_or(0);
        let stated = field("length").transpose()?.unwrap_or(length as u64);
        ensure!(
            stated == length as u64,
            "it is given {stated} bytes there and needs {length}"
        );
        ensure!(
            offset.saturating_add(stated) <= file.metadata()?.len(),
            "that file is cut short"
        );
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

pub fn decode(tensor: &Tensor, folders: &Folders) -> Result<Array> {
    let number = number(tensor.data_type.into())?;
    let dims = tensor.dims.iter().map(|&size| usize::try_from(size));
    let dims: Vec<usize> = dims
        .collect::<Result<_, _>>()
        .context("a size is negative")?;
    if tensor.data_location == 1 {
        let location = entry(&tensor.external_data, "location").unwrap_or_default();
        let bytes = folders
            .read(tensor, location, checked_count(&dims)? * number.bytes())
            .with_context(|| format!("cannot read its data in {location:?}"))?;
        return number.decode(&dims, &bytes);
    }
    if !tensor.raw_data.is_empty() {
        return number.decode(&dims, &tensor.raw_data);
    }
    // Each format has one of these lists, whose entries hold its bits.
    let floats = tensor.float_data.iter().map(|x| u64::from(x.to_bits()));
    let bytes: Vec<u8> = floats
        .chain(tensor.double_data.iter().map(|x| x.to_bits()))
        .chain(tensor.int32_data.iter().map(|&x| x as u64))
        .chain(tensor.int64_data.iter().map(|&x| x as u64))
        .chain(tensor.uint64_data.iter().copied())
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(number.bytes()))
        .collect();
    number.decode(&dims, &bytes)
}
