//! Moving bytes between the host and a device's DRAM or L1.

use lensing_chip::abi::l1::{ARENA_END, ARENA_START};
use lensing_chip::abi::mailbox::DOWNLOAD_BYTES;
use lensing_chip::grid::NocNode;
use lensing_chip::niu::{DRAM_ALIGNMENT, MAX_BYTES};

use super::Device;
use crate::{Buffer, Error, Result};

/// How much of one bank's share is gathered for one write: little enough to stay in the host's cache.
const UPLOAD_BYTES: usize = 256 << 10;

impl Device {
    /// Stores `bytes`, a whole number of words, at the start of a buffer.
    pub fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        self.0.dram.check_owns(buffer)?;
        if bytes.len() > buffer.bytes() || !bytes.len().is_multiple_of(4) {
            let given = bytes.len();
            let room = buffer.bytes();
            return Err(Error::Misuse(format!(
                "{given} bytes are not whole words that fit a buffer of {room}"
            )));
        }
        let link = &mut self.firmware().link;
        let mut gathered = Vec::new();
        for bank in 0..self.dram_banks() {
            let share = buffer.share_of(bank, bytes.len());
            for start in (0..share).step_by(UPLOAD_BYTES) {
                gathered.clear();
                for piece in buffer.pieces(bank, start..share.min(start + UPLOAD_BYTES)) {
                    gathered.extend_from_slice(&bytes[piece]);
                }
                link.write(
                    self.dram_ports().node(bank, 0),
                    buffer.address() + start as u32,
                    &gathered,
                )?;
            }
        }
        Ok(())
    }

    /// Fetches a whole buffer. The card sends it, through Tensix core 0's arena, since reads through a window are slow.
    pub fn read(&self, buffer: &Buffer) -> Result<Vec<u8>> {
        self.0.dram.check_owns(buffer)?;
        let banks = self.dram_banks();
        let step = (DOWNLOAD_BYTES / banks / DRAM_ALIGNMENT * DRAM_ALIGNMENT) as usize;
        let longest_share = buffer.share_of(0, buffer.bytes());
        let mut bytes = vec![0; buffer.bytes()];
        let mut runs = Vec::new();
        let mut firmware = self.firmware();
        for start in (0..longest_share).step_by(step) {
            let run_bytes = step.min(longest_share - start);
            runs.resize(run_bytes * banks as usize, 0);
            firmware.download(buffer.address() + start as u32, 1, 0, &mut runs)?;
            for (bank, mut run) in (0..).zip(runs.chunks(run_bytes)) {
                let end = buffer.share_of(bank, buffer.bytes()).min(start + run_bytes);
                for piece in buffer.pieces(bank, start..end) {
                    let (now, later) = run.split_at(piece.len());
                    bytes[piece].copy_from_slice(now);
                    run = later;
                }
            }
        }
        Ok(bytes)
    }

    /// Fetches the first `kept` bytes of each of the `parts` equal parts of each page. They are a multiple of 64 and no
    /// more than a packet.
    pub fn read_starts(&self, buffer: &Buffer, parts: u32, kept: u32) -> Result<Vec<u8>> {
        self.0.dram.check_owns(buffer)?;
        let banks = self.dram_banks();
        let stride = buffer.page_bytes() / parts;
        if !(1..=stride.min(MAX_BYTES)).contains(&kept)
            || !(kept | stride).is_multiple_of(DRAM_ALIGNMENT)
        {
            return Err(Error::Misuse(format!(
                "{kept} bytes cannot be fetched from each part of {stride}"
            )));
        }
        let kept = parts * kept;
        let rounds = buffer.pages().div_ceil(banks);
        let max_rounds = DOWNLOAD_BYTES / banks / kept;
        let mut bytes = Vec::new();
        let mut runs = Vec::new();
        let mut firmware = self.firmware();
        for first in (0..rounds).step_by(max_rounds as usize) {
            let count = max_rounds.min(rounds - first);
            runs.resize((banks * count * kept) as usize, 0);
            firmware.download(
                buffer.address() + first * buffer.page_bytes(),
                count * parts,
                stride,
                &mut runs,
            )?;
            for page in 0..banks * count {
                let place = page % banks * count + page / banks;
                bytes.extend_from_slice(&runs[(place * kept) as usize..][..kept as usize]);
            }
        }
        bytes.truncate(buffer.pages() as usize * kept as usize);
        Ok(bytes)
    }

    /// For tests and debugging: fetches whole words from the arena of the Tensix core with this index.
    pub fn read_l1(&self, core: u32, address: u32, bytes: usize) -> Result<Vec<u8>> {
        let node = self.arena_node(core, address, bytes)?;
        let mut bytes = vec![0; bytes];
        self.firmware()
            .link
            .read(node, address.into(), &mut bytes)?;
        Ok(bytes)
    }

    /// For tests and debugging: stores whole words in the arena of the Tensix core with this index.
    pub fn write_l1(&self, core: u32, address: u32, bytes: &[u8]) -> Result<()> {
        self.firmware()
            .link
            .write(self.arena_node(core, address, bytes.len())?, address, bytes)
    }

    fn arena_node(&self, core: u32, address: u32, bytes: usize) -> Result<NocNode> {
        let inside =
            (ARENA_START..=ARENA_END).contains(&address) && bytes <= (ARENA_END - address) as usize;
        if core < self.grid().cores()
            && inside
            && address.is_multiple_of(4)
            && bytes.is_multiple_of(4)
        {
            Ok(self.grid().node(core))
        } else {
            Err(Error::Misuse(format!(
                "{bytes} bytes at {address:#x} are not whole words in the arena of Tensix core {core}"
            )))
        }
    }
}
