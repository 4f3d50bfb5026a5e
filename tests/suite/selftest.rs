//! The self-test goes on after a failure where it can, and only there.

use std::io;

use lensing::diagnostics::{Extent, Verdict, selftest};
use lensing_chip::abi::l1::ARENA_END;
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_emulator::chip::Options;
use lensing_emulator::inject::{Event, Installed, MacroDefect, tampered};
use lensing_runtime::Driver;

use Verdict::{Bad, Doubtful};

const GRID: CoreGrid = CoreGrid { cols: 2, rows: 10 };
/// Of the checks' downloads, only the matmul's has 100 tiles, in 13 rounds of the banks.
const MATMUL_BYTES: usize = 13 * 8 * 2048;
/// The check of the NoCs has two pages for each Tensix core.
const RELAY_BYTES: usize = 2 * GRID.cores() as usize * (17 << 10);

fn card(
    macro_defect: Option<MacroDefect>,
    hook: impl FnMut(Event) -> io::Result<()> + Send + 'static,
) -> Box<dyn Driver> {
    tampered(
        Installed::new(Options {
            grid: GRID,
            macro_defect,
            ..Options::default()
        })
        .open(),
        hook,
    )
}

/// The findings that are not good, and the subject of the last of all.
fn complaints(
    driver: Box<dyn Driver>,
    extent: Extent,
) -> (Vec<(&'static str, Verdict)>, &'static str) {
    let (mut complaints, mut last) = (Vec::new(), "");
    selftest(driver, extent, &mut |finding| {
        println!("{finding:?}");
        last = finding.subject;
        complaints.extend((finding.verdict != Verdict::Good).then_some((last, finding.verdict)));
    });
    (complaints, last)
}

#[test]
fn one_run_names_three_faults() {
    let mut unseen = vec![RELAY_BYTES, MATMUL_BYTES];
    let driver = card(Some(MacroDefect::EarlyStores), move |event| {
        if let Event::Read(NocNode::PCIE, _, bytes) = event
            && unseen.first() == Some(&bytes.len())
        {
            unseen.remove(0);
            bytes[0] ^= 1;
        }
        Ok(())
    });
    assert_eq!(
        complaints(driver, Extent::Checks),
        (
            vec![("NoC", Bad), ("macros", Doubtful), ("matmul", Bad)],
            "mini fast"
        )
    );
}

#[test]
fn no_kernel_runs_from_bad_memory() {
    let driver = card(None, |event| {
        if let Event::Write(node, address, bytes) = event
            && (node.dram_bank() == Some(5) || address == u64::from(ARENA_END - 64))
        {
            bytes[0] ^= 1;
        }
        Ok(())
    });
    let (complaints, _) = complaints(driver, Extent::Everything);
    assert_eq!(
        complaints,
        [("L1", Bad), ("DRAM", Bad), ("stopped", Doubtful)]
    );
}

#[test]
fn nothing_follows_the_loss_of_the_card() {
    let mut is_gone = false;
    let driver = card(None, move |event| {
        is_gone |=
            matches!(event, Event::Read(NocNode::PCIE, _, bytes) if bytes.len() == RELAY_BYTES);
        if is_gone {
            Err(io::Error::other("gone"))
        } else {
            Ok(())
        }
    });
    assert_eq!(
        complaints(driver, Extent::Everything),
        (vec![("NoC", Bad), ("stopped", Doubtful)], "stopped")
    );
}

#[test]
#[ignore = "takes minutes on the emulator"]
fn a_sound_device_passes_everything() {
    let (complaints, last) = complaints(lensing_emulator::open_for_test(), Extent::Everything);
    assert!(
        complaints.iter().all(|&(_, verdict)| verdict != Bad) && last == "probe",
        "{complaints:?}"
    );
}
