//! A real card, through tt-kmd's device file. The crate's `unsafe` code is all here.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use lensing_blackhole::pcie;
use memmap2::{MmapOptions, MmapRaw};

use crate::{Driver, Error, Mapping, Result, ioctl};

const DEVICE_FILES: &str = "/dev/tenstorrent";
const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// Opens the card with this number, for this process alone.
pub fn open(number: u32) -> Result<Box<dyn Driver>> {
    open_in(Path::new(DEVICE_FILES), number)
}

/// Opens the first card that can be opened.
///
/// `None` means that the machine has no card. One that is busy, forbidden or without its driver is an error.
pub fn open_any() -> Result<Option<Box<dyn Driver>>> {
    open_any_in(Path::new(DEVICE_FILES), Path::new(PCI_DEVICES))
}

fn open_any_in(device_files: &Path, pci_devices: &Path) -> Result<Option<Box<dyn Driver>>> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> =
        entries(device_files).filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();

    let mut first_error = None;
    for number in numbers {
        match open_in(device_files, number) {
            Ok(driver) => return Ok(Some(driver)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let has_id = |device: &Path, file, id: u16| {
        fs::read_to_string(device.join(file)).is_ok_and(|text| text.trim() == format!("{id:#06x}"))
    };
    let is_blackhole = |path: &Path| has_id(path, "vendor", pcie::VENDOR_ID) && has_id(path, "device", pcie::DEVICE_ID);
    match first_error {
        Some(error) => Err(error),
        None if entries(pci_devices).any(|entry| is_blackhole(&entry.path())) => Err(Error::NoDriver),
        None => Ok(None),
    }
}

fn open_in(device_files: &Path, number: u32) -> Result<Box<dyn Driver>> {
    let path = device_files.join(number.to_string());
    let name = format!("card:{number}");
    // To tt-kmd, O_EXCL means "nobody else", and O_NONBLOCK "do not queue for it".
    match OpenOptions::new().read(true).write(true).custom_flags(libc::O_EXCL | libc::O_NONBLOCK).open(&path) {
        Ok(file) => Ok(Box::new(Card { name, mappings: Vec::new(), file, opened: Instant::now() })),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Error::Busy { device: name }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::NoSuchCard { path }),
        Err(cause) => Err(Error::Open { path, cause }),
    }
}

struct Card {
    name: String,
    mappings: Vec<MmapRaw>,
    file: File,
    opened: Instant,
}

impl Card {
    /// The first of the words that an access covers, if they all lie in the mapping.
    fn words(&self, mapping: Mapping, offset: usize, bytes: usize) -> io::Result<*mut u32> {
        let aligned = offset.is_multiple_of(4) && bytes.is_multiple_of(4);
        let fits = |map: &&MmapRaw| aligned && offset.checked_add(bytes).is_some_and(|end| end <= map.len());
        let map = self.mappings.get(mapping.0).filter(fits).ok_or(io::Error::from_raw_os_error(libc::EFAULT))?;
        Ok(map.as_mut_ptr().wrapping_add(offset).cast())
    }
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

    fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()> {
        if !ioctl::is_in_bounds(request, argument) {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        // SAFETY: as just checked, the call touches only `argument`, and none of the known calls keeps the pointer.
        let status = unsafe { libc::ioctl(self.file.as_raw_fd(), request as _, argument.as_mut_ptr()) };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        self.mappings.push(MmapOptions::new().offset(offset).len(bytes).map_raw(&self.file)?);
        Ok(Mapping(self.mappings.len() - 1))
    }

    fn read(&mut self, mapping: Mapping, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        let words = self.words(mapping, offset, bytes.len())?;
        for (index, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: `words` checked the bounds and the alignment, and no reference to mapped memory exists.
            *word = unsafe { words.add(index).read_volatile() }.to_ne_bytes();
        }
        device_fence();
        Ok(())
    }

    // Not memcpy, which may store a byte twice or in pieces, and so corrupts what lies behind a window.
    fn write(&mut self, mapping: Mapping, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let words = self.words(mapping, offset, bytes.len())?;
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            // SAFETY: `words` checked the bounds and the alignment, and no reference to mapped memory exists.
            unsafe { words.add(index).write_volatile(u32::from_ne_bytes(*word)) };
        }
        device_fence();
        Ok(())
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    // A replay takes milliseconds, and the shortest sleep would add a tenth of one.
    fn wait(&mut self, _limit: Duration) -> io::Result<()> {
        std::thread::yield_now();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_card_differs_from_a_card_that_cannot_be_opened() {
        let root = tempfile::tempdir().unwrap();
        let (files, pci) = (root.path().join("dev"), root.path().join("pci"));
        let plug_in = |address: &str, vendor: &str, device: &str| {
            fs::create_dir_all(pci.join(address)).unwrap();
            fs::write(pci.join(address).join("vendor"), vendor).unwrap();
            fs::write(pci.join(address).join("device"), device).unwrap();
        };
        plug_in("0000:00:02.0", "0x8086\n", "0xb140\n");
        assert!(matches!(open_any_in(&files, &pci), Ok(None)));
        assert!(matches!(open_in(&files, 0), Err(Error::NoSuchCard { .. })));

        plug_in("0000:01:00.0", "0x1e52\n", "0xb140\n");
        assert!(matches!(open_any_in(&files, &pci), Err(Error::NoDriver)));

        // A folder stands for a device file that will not open.
        fs::create_dir_all(files.join("0")).unwrap();
        assert!(matches!(open_any_in(&files, &pci), Err(Error::Open { .. })));

        fs::write(files.join("10"), []).unwrap();
        fs::write(files.join("2"), []).unwrap();
        assert_eq!(open_any_in(&files, &pci).unwrap().unwrap().name(), "card:2");
    }

    #[test]
    fn accesses_reach_the_file_and_stay_within_their_mapping() {
        const BYTES: usize = 1 << 16;
        let files = tempfile::tempdir().unwrap();
        fs::write(files.path().join("0"), vec![7; 2 * BYTES]).unwrap();
        let mut card = open_in(files.path(), 0).unwrap();
        let mapping = card.map(BYTES as u64, BYTES).unwrap();

        card.write(mapping, BYTES - 4, &[1, 2, 3, 4]).unwrap();
        let mut bytes = [0; 8];
        card.read(mapping, BYTES - 8, &mut bytes).unwrap();
        assert_eq!(bytes, [7, 7, 7, 7, 1, 2, 3, 4]);
        assert!(fs::read(files.path().join("0")).unwrap().ends_with(&bytes));

        for (offset, length) in [(BYTES - 4, 8), (2, 4), (0, 3), (usize::MAX - 3, 8)] {
            assert!(card.write(mapping, offset, &bytes[..length]).is_err());
        }
        assert!(card.read(Mapping(1), 0, &mut bytes).is_err());
    }
}
