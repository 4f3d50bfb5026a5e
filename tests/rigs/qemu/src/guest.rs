//! One life of a guest, whose only devices are a serial port and the emulated card.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::{Context, Result, ensure};
use lensing_emulator::chip::{Chip, Options};
use lensing_emulator::pci::{Fault, HostMemory, PciDevice};
use lensing_qemu::wire::PciAccess;
use lensing_qemu::{bridge, iommu};

/// Little enough for the guest's addresses to be the offsets in its file.
const RAM: &str = "1G";
const SLOT: u8 = 3;
/// The last step of `init.sh`.
const LAST_STEP: &str = "remove";

/// What a step of `init.sh` printed, and how it ended.
#[derive(Default)]
pub struct GuestStep {
    pub name: String,
    pub output: String,
    pub status: Option<i32>,
}

/// What a guest's life showed.
pub struct Life {
    pub steps: Vec<GuestStep>,
    /// How many of the card's accesses to RAM went through the IOMMU.
    pub translations: u64,
}

/// Runs a command to its successful end, and gives its output.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

/// The guest's file system: `init.sh`, `files` at the top, and `programs` in `/bin` with their libraries.
pub fn archive(files: &[(&str, &Path)], programs: &[(&str, &Path)]) -> Result<Vec<u8>> {
    let root = tempfile::tempdir()?;
    let copy = |name: &str, source: &Path| {
        let target = root.path().join(name.trim_start_matches('/'));
        fs::create_dir_all(target.with_file_name(""))?;
        fs::copy(source, target)
            .map(drop)
            .with_context(|| format!("cannot read {}", source.display()))
    };
    for (name, source) in files {
        copy(name, source)?;
    }
    for (name, source) in programs {
        copy(&format!("bin/{name}"), source)?;
        // For a static program ldd fails, and lists nothing.
        let libraries = String::from_utf8(Command::new("ldd").arg(source).output()?.stdout)?;
        for path in libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            copy(path, path.as_ref())?;
        }
    }
    fs::write(root.path().join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.path().join("init"), fs::Permissions::from_mode(0o755))?;
    output_of(
        Command::new("sh")
            .args(["-c", "find . | busybox cpio -o -H newc"])
            .current_dir(&root),
    )
}

/// The guest's RAM, as the card reaches it.
struct Ram {
    file: File,
    root_table: OnceLock<u64>,
    translations: AtomicU64,
}

impl Ram {
    /// Calls `access` with the file offset and the range of each page's part of `length` bytes.
    fn each_page(
        &self,
        address: u64,
        length: usize,
        writes: bool,
        mut access: impl FnMut(u64, std::ops::Range<usize>) -> std::io::Result<()>,
    ) -> Result<(), Fault> {
        let missed = |at: u64| Fault(format!("the guest has no RAM at {at:#x}"));
        let word = |at| {
            let mut bytes = [0; 8];
            self.file
                .read_exact_at(&mut bytes, at)
                .map(|()| u64::from_le_bytes(bytes))
                .map_err(|_| missed(at))
        };
        let mut done = 0;
        while done < length {
            let mut at = address + done as u64;
            let end = length.min(done + (iommu::PAGE_BYTES - at % iommu::PAGE_BYTES) as usize);
            if let Some(&table) = self.root_table.get() {
                at = iommu::translate(table, SLOT << 3, at, writes, word)?;
                self.translations.fetch_add(1, Ordering::Relaxed);
            }
            // A write past the end would only make the file longer.
            word(at & !7)?;
            access(at, done..end).map_err(|_| missed(at))?;
            done = end;
        }
        Ok(())
    }
}

impl HostMemory for Ram {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.each_page(address, bytes.len(), false, |at, part| {
            self.file.read_exact_at(&mut bytes[part], at)
        })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.each_page(address, bytes.len(), true, |at, part| {
            self.file.write_all_at(&bytes[part], at)
        })
    }
}

/// What the guest has asked of the card's clock.
#[derive(Default)]
struct ClockRequests {
    /// Stop it in the middle of the next replay.
    watch: AtomicBool,
    /// Start it again.
    resume: AtomicBool,
}

/// Stops the card's clock in mid-replay and tells the guest, until that asks for more or makes another access.
///
/// Only in a replay does the runtime read one word over and over, and see it change.
fn replay_stopper<'a>(
    requests: &'a ClockRequests,
    mut console: &'a UnixStream,
) -> impl FnMut(PciAccess, u64) -> bool + 'a {
    let mut last = None;
    let mut changes = 0;
    let mut stopped = false;
    move |access, value| {
        match last.replace((access, value)) {
            Some((earlier, before)) if earlier == access => changes += u32::from(before != value),
            _ => (changes, stopped) = (0, false),
        }
        stopped &= !requests.resume.swap(false, Ordering::Relaxed);
        if changes == 2 && requests.watch.swap(false, Ordering::Relaxed) {
            stopped = console.write_all(b"\n").is_ok();
        }
        !stopped
    }
}

/// Boots `kernel`, and follows its console until it powers off.
///
/// With the IOMMU the driver powers the card down at each close. Without, the card keeps running, which is the
/// worst case for a killed process's memory.
pub fn live(kernel: &Path, archive: &[u8], with_iommu: bool) -> Result<Life> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("initramfs"), archive)?;
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .open(folder.path().join("ram"))?;
    let ram = Arc::new(Ram {
        file,
        root_table: OnceLock::new(),
        translations: AtomicU64::new(0),
    });
    let (bus, their_bus) = UnixStream::pair()?;
    let (console, their_console) = UnixStream::pair()?;

    let (switch, policy) = if with_iommu { ("on", 1) } else { ("off", 0) };
    let mut qemu = Command::new("qemu-system-x86_64")
        .args("-machine q35,memory-backend=ram -accel tcg -cpu max -nodefaults -nic none -display none".split(' '))
        .args(["-m", RAM, "-object", &format!("memory-backend-file,id=ram,mem-path=ram,size={RAM},share=on")])
        // The guest's time counts its instructions, so the time that the emulator takes runs out no deadline.
        .args(["-icount", "shift=3,sleep=off", "-no-reboot"])
        .args(if with_iommu { &["-device", "intel-iommu,intremap=off"][..] } else { &[] })
        // The two sockets are passed as standard input and output.
        .args(["-device", &format!("x-pci-proxy-dev,id=card,addr={SLOT},fd=0")])
        .args(["-chardev", "socket,id=console,fd=1", "-serial", "chardev:console"])
        .args(["-initrd", "initramfs", "-kernel"])
        .arg(kernel.canonicalize().with_context(|| format!("cannot read {}", kernel.display()))?)
        .arg("-append")
        .arg(format!(
            "console=ttyS0 quiet panic=-1 cryptomgr.notests iomem=relaxed intel_iommu={switch} \
             iommu_on={with_iommu} power_policy={policy}"
        ))
        .current_dir(&folder)
        .stdin(OwnedFd::from(their_bus))
        .stdout(OwnedFd::from(their_console))
        .spawn()
        .context("cannot run qemu-system-x86_64")?;

    let requests = ClockRequests::default();
    let new_card = || {
        let mut chip = Chip::new(Options::default());
        chip.attach(ram.clone());
        chip
    };
    let steps = thread::scope(|scope| {
        let steps = scope.spawn(|| follow(&console, &ram, &requests));
        let served = bridge::serve(&bus, &bus, new_card, replay_stopper(&requests, &console));
        // Without its card QEMU would carry on, and read all ones.
        if served.is_err() {
            qemu.kill()?;
        }
        let status = qemu.wait()?;
        served.context("the emulated card stopped")?;
        let steps = steps
            .join()
            .expect("following the console does not panic")?;
        // QEMU can crash as it shuts down, when the guest has said all that it had to.
        ensure!(
            status.success() || steps.last().is_some_and(|step| step.name == LAST_STEP),
            "QEMU failed ({status}); its release 7.2 is known to work"
        );
        Ok(steps)
    })?;
    Ok(Life {
        steps,
        translations: ram.translations.load(Ordering::Relaxed),
    })
}

fn follow(console: &UnixStream, ram: &Ram, requests: &ClockRequests) -> Result<Vec<GuestStep>> {
    let mut steps = Vec::new();
    let mut step = GuestStep::default();
    for line in BufReader::new(console).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim_end().to_owned();
        println!("| {line:.160}");
        match line.split_once(' ').unwrap_or((&line, "")) {
            ("@root-table", address) => {
                _ = ram
                    .root_table
                    .set(u64::from_str_radix(address.trim_start_matches("0x"), 16)?)
            }
            ("@watch", _) => requests.watch.store(true, Ordering::Relaxed),
            ("@resume", _) => requests.resume.store(true, Ordering::Relaxed),
            ("@step", name) => {
                step = GuestStep {
                    name: name.to_owned(),
                    ..GuestStep::default()
                }
            }
            ("@status", status) => steps.push(GuestStep {
                status: status.parse().ok(),
                ..std::mem::take(&mut step)
            }),
            _ => step.output += &format!("{line}\n"),
        }
    }
    Ok(steps)
}
