//! NumPy's `.npy` files. The crates for them bring a parser of Python's literals, which would lengthen every first build.

use anyhow::{Context, Result, bail};
use lensing_model::Error;

use crate::Array;
use crate::number::Number;

const MAGIC: &[u8] = b"\x93NUMPY";

impl Array {
    /// Reads what `numpy.save` wrote: floats, integers or booleans, in either order of axes and of bytes.
    pub fn from_npy(bytes: &[u8]) -> Result<Self, Error> {
        read(bytes).map_err(Error::input)
    }
}

fn read(bytes: &[u8]) -> Result<Array> {
    let rest = bytes.strip_prefix(MAGIC).context("it is no .npy file")?;
    let (header, data) = header(rest).context("its header is cut short")?;
    let header = String::from_utf8_lossy(header);
    let field = |name: &str, open: char, close: char| {
        let (_, rest) = header.split_once(&format!("'{name}':"))?;
        Some(rest.trim_start().strip_prefix(open)?.split_once(close)?.0)
    };
    let descr = field("descr", '\'', '\'').context("it holds records; save a plain array")?;
    let sizes = field("shape", '(', ')').context("its header has no shape")?;
    let sizes = sizes
        .split(',')
        .map(str::trim)
        .filter(|size| !size.is_empty());
    let mut dims = sizes
        .map(str::parse)
        .collect::<Result<Vec<usize>, _>>()
        .context("its header has a bad shape")?;
    let number = match descr.as_bytes() {
        [_, b'f', b'2'] => Number::F16,
        [_, b'f', b'4'] => Number::F32,
        [_, b'f', b'8'] => Number::F64,
        [_, b'b', b'1'] => Number::Bool,
        [_, b'i', size @ (b'1' | b'2' | b'4' | b'8')] => Number::Signed((size - b'0').into()),
        [_, b'u', size @ (b'1' | b'2' | b'4' | b'8')] => Number::Unsigned((size - b'0').into()),
        _ => bail!("its type is {descr:?}; save floats, integers or booleans"),
    };
    let mut data = data.to_vec();
    if descr.starts_with('>') {
        data.chunks_mut(number.bytes()).for_each(<[u8]>::reverse);
    }
    if !header.contains("'fortran_order': True") {
        return number.decode(&dims, &data);
    }
    dims.reverse();
    let stored = number.decode(&dims, &data)?;
    let order: Vec<usize> = (0..dims.len()).rev().collect();
    Ok(stored.viewed(stored.view.transpose(&order)))
}

/// The header and the data, from what follows the magic string.
fn header(rest: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match rest {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [_, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    rest.split_at_checked(length as usize)
}
