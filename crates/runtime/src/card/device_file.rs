//! A real card, through tt-kmd's device file.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memmap2::{MmapOptions, MmapRaw};

use super::bus_error;
use crate::{Capabilities, Driver, Mapping, ioctl};

pub(super) struct Card {
    name: String,
    mappings: Vec<MmapRaw>,
    file: File,
    opened: Instant,
    /// The driver's list of the processes that have the card open.
    users: PathBuf,
    /// Whether the driver has taken the mappings away.
    revoked: bool,
}

/// What opening a card does to its power.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Power {
    On,
    /// The driver sends no request, which a hung card would not answer.
    Untouched,
}

impl Card {
    pub fn open(name: String, path: &Path, users: PathBuf, power: Power) -> io::Result<Card> {
        // To tt-kmd, O_EXCL means "nobody else", O_NONBLOCK "do not queue for it", and O_APPEND "ask for no power".
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .append(power == Power::Untouched)
            .custom_flags(libc::O_EXCL | libc::O_NONBLOCK)
            .open(path)?;
        Ok(Card {
            name,
            mappings: Vec::new(),
            file,
            opened: Instant::now(),
            users,
            revoked: false,
        })
    }

    /// Gives `access` the first of `bytes` bytes, if they are whole words within the mapping, and then fences.
    fn access(
        &mut self,
        mapping: Mapping,
        offset: usize,
        bytes: usize,
        access: impl FnOnce(*mut u8),
    ) -> io::Result<()> {
        let aligned = offset.is_multiple_of(4) && bytes.is_multiple_of(4);
        let fits = |map: &&MmapRaw| {
            aligned
                && offset
                    .checked_add(bytes)
                    .is_some_and(|end| end <= map.len())
        };
        let map = self
            .mappings
            .get(mapping.0)
            .filter(fits)
            .ok_or(io::Error::from_raw_os_error(libc::EFAULT))?;
        self.revoked = self.revoked
            || bus_error::strikes(map, || access(map.as_mut_ptr().wrapping_add(offset)));
        device_fence();
        if self.revoked {
            Err(io::Error::from_raw_os_error(libc::ENODEV))
        } else {
            Ok(())
        }
    }
}

/// The process ids in the driver's list.
pub(super) fn users(list: &Path) -> Vec<u32> {
    fs::read_to_string(list)
        .unwrap_or_default()
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect()
}

/// Orders accesses to device memory, and empties the write-combining buffers. An atomic fence promises neither.
fn device_fence() {
    // SAFETY: the instruction only orders accesses; it changes no register and no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dsb sy", options(nostack, preserves_flags));
        #[cfg(target_arch = "riscv64")]
        std::arch::asm!("fence iorw, iorw", options(nostack, preserves_flags));
    }
}

impl Driver for Card {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::CARD
    }

    fn other_users(&self) -> Vec<u32> {
        let mut users = users(&self.users);
        if let Some(own) = users.iter().position(|&id| id == std::process::id()) {
            users.remove(own);
        }
        users
    }

    fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()> {
        if !ioctl::is_in_bounds(request, argument) {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        // SAFETY: as just checked, the call touches only `argument`, and none of the known calls keeps the pointer.
        let status =
            unsafe { libc::ioctl(self.file.as_raw_fd(), request as _, argument.as_mut_ptr()) };
        if status < 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(())
        }
    }

    fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        self.mappings.push(
            MmapOptions::new()
                .offset(offset)
                .len(bytes)
                .map_raw(&self.file)?,
        );
        Ok(Mapping(self.mappings.len() - 1))
    }

    fn read(&mut self, mapping: Mapping, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.access(mapping, offset, bytes.len(), |start| {
            for (index, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
                // SAFETY: `access` checked the bounds and the alignment, and no reference to mapped memory exists.
                *word = unsafe { start.cast::<u32>().add(index).read_volatile() }.to_ne_bytes();
            }
        })
    }

    // Not memcpy, which may store a byte twice or in pieces, and so corrupts what lies behind a window.
    fn write(&mut self, mapping: Mapping, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.access(mapping, offset, bytes.len(), |start| {
            let mut done = 0;
            while let Some(word) = bytes[done..].first_chunk() {
                let at = start.wrapping_add(done);
                if let Some(pair) = bytes[done..]
                    .first_chunk()
                    .filter(|_| at.cast::<u64>().is_aligned())
                {
                    // SAFETY: `access` checked the bounds, and no reference to mapped memory exists.
                    unsafe { at.cast::<u64>().write_volatile(u64::from_ne_bytes(*pair)) };
                    done += pair.len();
                } else {
                    // SAFETY: likewise, and `access` checked the alignment of words.
                    unsafe { at.cast::<u32>().write_volatile(u32::from_ne_bytes(*word)) };
                    done += word.len();
                }
            }
        })
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    // A replay takes milliseconds, and the shortest sleep would add a tenth of one.
    fn wait(&mut self, limit: Duration) -> io::Result<()> {
        const WORTH_A_SLEEP: Duration = Duration::from_millis(1);
        if limit >= WORTH_A_SLEEP {
            std::thread::sleep(limit)
        } else {
            std::thread::yield_now()
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    const BYTES: usize = 1 << 16;

    /// An ordinary file of sevens, with its second half mapped.
    fn mapped_file() -> (NamedTempFile, Card, Mapping) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, vec![7; 2 * BYTES]).unwrap();
        let mut card =
            Card::open("file".to_owned(), file.path(), PathBuf::new(), Power::On).unwrap();
        let mapping = card.map(BYTES as u64, BYTES).unwrap();
        (file, card, mapping)
    }

    #[test]
    fn accesses_reach_the_file_and_stay_within_their_mapping() {
        let (file, mut card, mapping) = mapped_file();
        card.write(mapping, BYTES - 4, &[1, 2, 3, 4]).unwrap();
        let mut bytes = [0; 8];
        card.read(mapping, BYTES - 8, &mut bytes).unwrap();
        assert_eq!(bytes, [7, 7, 7, 7, 1, 2, 3, 4]);
        assert!(fs::read(file.path()).unwrap().ends_with(&bytes));

        for (offset, length) in [(BYTES - 4, 8), (2, 4), (0, 3), (usize::MAX - 3, 8)] {
            assert!(card.write(mapping, offset, &bytes[..length]).is_err());
        }
        assert!(card.read(Mapping(1), 0, &mut bytes).is_err());
    }

    #[test]
    fn a_write_stores_its_bytes_and_no_others_at_any_alignment() {
        for (offset, length) in [(0, 4), (0, 16), (0, 20), (4, 4), (4, 8), (4, 20)] {
            let (file, mut card, mapping) = mapped_file();
            let bytes: Vec<_> = (100..100 + length as u8).collect();
            let mut expected = [7; 32];
            card.write(mapping, offset, &bytes).unwrap();
            expected[offset..][..length].copy_from_slice(&bytes);
            assert_eq!(fs::read(file.path()).unwrap()[BYTES..][..32], expected);
        }
    }

    /// A file that shrinks raises the same signal as a card that is reset.
    #[test]
    fn a_mapping_that_is_taken_away_gives_an_error_from_then_on() {
        let (file, mut card, mapping) = mapped_file();
        let other = card.map(0, BYTES).unwrap();
        file.as_file().set_len(BYTES as u64).unwrap();
        let errors = [
            card.read(mapping, 0, &mut [0; 8]),
            card.write(mapping, 0, &[0; 8]),
            card.write(other, 0, &[0; 4]),
        ];
        assert_eq!(
            errors.map(|error| error.unwrap_err().raw_os_error()),
            [Some(libc::ENODEV); 3]
        );
    }
}
