//! What must hold of each parser that lensing has of its own, for any input at all. None may panic or run for ever.
//!
//! Each function gives whether its input was accepted. The fuzzer calls them, and so do the seeded tests.

#![forbid(unsafe_code)]

use std::io::{Cursor, Write};
use std::sync::Arc;

use lensing_chip::grid::{CoreGrid, MAX_DRAM_BANKS};
use lensing_chip::{arc, isa};
use lensing_emulator::pci::{Bar, Fault, HostMemory, PciDevice};
use lensing_graph::Stages;
use lensing_graph::ir::Nodes;
use lensing_import::{Dim, Onnx, Port};
use lensing_media::{Exif, Image, ImageError};
use lensing_qemu::{bridge, iommu, wire};
use lensing_runtime::Telemetry;
use lensing_weights::Checkpoint;

#[allow(dead_code)]
#[path = "../../../crates/emulator/src/riscv/decode.rs"]
mod riscv;

/// The `index`th number of `N` bytes in `bytes`, which repeat without end.
fn number<const N: usize>(bytes: &[u8], index: u64) -> [u8; N] {
    let numbers = bytes.as_chunks().0;
    index
        .checked_rem(numbers.len() as u64)
        .map_or([0; N], |index| numbers[index as usize])
}

/// A weights file, or a bare pickle that is first put into one: a tensor has as many values as its sizes say.
pub fn checkpoint(bytes: &[u8]) -> bool {
    const PICKLE_PROTOCOL: u8 = 0x80;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    if bytes.first() == Some(&PICKLE_PROTOCOL) {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let storages = (0..16).map(|key| (format!("data/{key}"), &[0; 256][..]));
        for (name, contents) in storages.chain([("data.pkl".to_owned(), bytes)]) {
            archive
                .start_file(
                    format!("archive/{name}"),
                    zip::write::SimpleFileOptions::default(),
                )
                .unwrap();
            archive.write_all(contents).unwrap();
        }
        file.write_all(archive.finish().unwrap().get_ref()).unwrap();
    } else {
        file.write_all(bytes).unwrap();
    }
    let Ok(checkpoint) = Checkpoint::open(file.path()) else {
        return false;
    };
    for (_, tensor) in checkpoint {
        let count = tensor
            .dims()
            .iter()
            .fold(1, |count: usize, &size| count.saturating_mul(size));
        // A stride of zero makes a huge tensor of a few bytes. Models read only those of the sizes that they expect.
        assert!(count > 1 << 16 || [0, count].contains(&tensor.values().len()));
    }
    true
}

/// An ONNX model: it is imported for the shapes that it states, and its outputs have its names.
pub fn onnx(bytes: &[u8]) -> bool {
    const MAX_SIDE: usize = 64;
    let Ok(model) = Onnx::from_bytes(bytes.to_vec()) else {
        return false;
    };
    let shape = |port: &Port| -> Vec<usize> {
        let size = |dim: &Dim| dim.fixed().unwrap_or(2).min(MAX_SIDE);
        port.dims.iter().flatten().map(size).collect()
    };
    let shapes: Vec<_> = model.inputs().iter().map(shape).collect();
    let Ok(program) = model.import(&shapes, Stages::Keep) else {
        return false;
    };
    let names = program.graph().results(Stages::Skip).map(|(name, _)| name);
    // The indices that a run checks come first.
    let mut names = names.skip_while(|name| name.starts_with("indices "));
    assert!(names.all(|name| model.outputs().iter().any(|output| output == name)));
    true
}

/// A TIFF, whose chunks and samples we unpack: the image has all its pixels.
pub fn tiff(bytes: &[u8]) -> bool {
    let is_tiff = bytes.starts_with(b"II") || bytes.starts_with(b"MM");
    let decoded = is_tiff.then(|| Image::decode(bytes, Exif::Apply));
    assert!(!matches!(decoded, Some(Err(ImageError::DecoderPanicked))));
    let Some(Ok(image)) = decoded else {
        return false;
    };
    assert_eq!(
        image.rgb().len(),
        3 * image.width() as usize * image.height() as usize
    );
    true
}

/// Three registers, then memory: only addresses that exist are read, not too many, and a layout fits the chip.
pub fn telemetry(bytes: &[u8]) -> bool {
    let registers = [
        arc::BOOT_STATUS,
        arc::TELEMETRY_TABLE,
        arc::TELEMETRY_VALUES,
    ];
    let mut reads = 0;
    let parsed = Telemetry::parse("card", |address| {
        reads += 1;
        let index = registers
            .iter()
            .position(|&it| it == address)
            .map(|index| index as u64)
            .unwrap_or_else(|| {
                assert!(arc::MEMORY.contains(&address) && address % 4 == 0 && reads < 2100);
                registers.len() as u64 + (address - arc::MEMORY.start) / 4
            });
        Ok(u32::from_le_bytes(number(bytes, index)))
    });
    let Ok(Ok(layout)) = parsed.map(|telemetry| telemetry.layout()) else {
        return false;
    };
    assert!(
        (1..=CoreGrid::FULL.cols).contains(&layout.grid.cols)
            && (1..=MAX_DRAM_BANKS).contains(&layout.banks)
    );
    true
}

/// A card that takes only aligned words within its BARs.
struct Particular;

impl PciDevice for Particular {
    fn attach(&mut self, _: Arc<dyn HostMemory>) {}

    fn read(&mut self, bar: Bar, offset: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.write(bar, offset, bytes)
    }

    fn write(&mut self, bar: Bar, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let size = if bar == Bar::SmallWindows {
            512 << 20
        } else {
            1 << 20
        };
        assert!(
            offset.is_multiple_of(4)
                && bytes.len().is_multiple_of(4)
                && offset + bytes.len() as u64 <= size
        );
        Ok(())
    }

    fn advance(&mut self, cycles: u64) -> Result<u64, Fault> {
        Ok(cycles)
    }
}

/// QEMU's messages: each request gets one reply. Then the same bytes as an IOMMU's tables: the offset in a page stays.
pub fn qemu(bytes: &[u8]) -> bool {
    let word = |at: u64| u64::from_le_bytes(number(bytes, at / 8));
    if let Ok(found) = iommu::translate(0, 24, word(8), true, |at| Ok(word(at))) {
        assert_eq!(found % iommu::PAGE_BYTES, word(8) % iommu::PAGE_BYTES);
    }
    let mut replies = Vec::new();
    let mut rest = bytes;
    if bridge::serve(bytes, &mut replies, || Particular, |_, _| true).is_err() {
        return false;
    }
    let requests = std::iter::from_fn(|| wire::receive(&mut rest).unwrap());
    assert_eq!(
        replies.len(),
        requests
            .filter(|it| *it != wire::ProxyRequest::Notice)
            .count()
            * wire::reply(0).len()
    );
    true
}

/// Instruction words: a decoded one names only registers that exist, and an opcode has its name.
pub fn instructions(bytes: &[u8]) -> bool {
    let mut accepted = true;
    for word in bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
    {
        let decoded = riscv::decode(word);
        assert!((1..=riscv::DISCARD).contains(&decoded.rd) && decoded.rs1 < 32 && decoded.rs2 < 32);
        assert_eq!(decoded.kind == riscv::Mnemonic::Tensix, word & 3 != 3);
        accepted &= decoded.kind != riscv::Mnemonic::Illegal;
        if let Some(opcode) = isa::Opcode::of(word) {
            assert!(isa::disassemble(word).starts_with(&format!("{opcode:?}(")));
        }
    }
    accepted
}
