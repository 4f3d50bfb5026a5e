//! Graphs on cards that were left in a bad way, that run short of power, or that differ from their documentation.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lensing::diagnostics::{Verdict, examine};
use lensing::graph::{AttentionOptions, Constant, Graph, Input, Outputs, Shape, Stages, Tensor};
use lensing::{Device, Image, Precision, Prompt, Sam3};
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_emulator::chip::Options;
use lensing_emulator::inject::{Event, Installed, MacroDefect, tampered};
use lensing_emulator::pci::PciDevice;
use lensing_tests::data;

use crate::devices::on;

const GRID: CoreGrid = CoreGrid { cols: 2, rows: 10 };
const TOKENS: Shape = Shape {
    rows: 576,
    cols: 128,
};

type Layers = fn(&mut Graph, Tensor) -> lensing::graph::Result<Tensor>;

fn small() -> Options {
    Options {
        grid: GRID,
        threads: 1,
        ..Options::default()
    }
}

fn waves(shape: Shape, scale: f32) -> Vec<f32> {
    (0..shape.elements())
        .map(|at| (at as f32).sin() * scale)
        .collect()
}

fn linear(g: &mut Graph, x: Tensor, cols: usize) -> lensing::graph::Result<Tensor> {
    let shape = Shape::new(cols, x.cols());
    let weights = g.constant(&Constant::new("weights", shape, waves(shape, 0.01)));
    g.linear(x, weights, None)
}

const MLP: Layers = |g, x| linear(g, x, 1024).and_then(|hidden| linear(g, hidden, TOKENS.cols));
const ATTENTION: Layers = |g, x| g.attention(x, x, x, AttentionOptions::heads(2));
/// Has multicasts, load macros, and work for every unit.
const BLOCK: Layers = |g, x| MLP(g, x).and_then(|x| ATTENTION(g, x));

fn run(device: &Device, layers: Layers) -> lensing::Result<Outputs> {
    let mut g = Graph::new();
    let x = g.input(TOKENS);
    let y = layers(&mut g, x)?;
    g.output("y", y);
    let mut capture = device.capture(&g, Stages::Skip)?;
    Ok(capture.run(&[Input::Values(&waves(TOKENS, 1.0))], &mut |_| ())?)
}

fn expected(layers: Layers) -> Outputs {
    run(
        &on(lensing_emulator::open_with("emulator", small())).unwrap(),
        layers,
    )
    .unwrap()
}

/// An open card whose load macros count as tried, so that its first replay is the test's.
fn trusted(driver: Box<dyn lensing_runtime::Driver>) -> (lensing_runtime::Device, Device) {
    let card = lensing_runtime::Device::open(driver).unwrap();
    card.settle_load_macros(true);
    (card.clone(), Device::on(card, Precision::Exact))
}

/// A card whose process was killed this many cycles into a replay of [`BLOCK`].
fn killed_after(cycles: u64) -> Installed {
    let card = Installed::new(small());
    let armed = Arc::new(AtomicBool::new(false));
    let (is_armed, mut chip, mut is_dead) = (armed.clone(), card.clone(), false);
    let (_, device) = trusted(tampered(card.open(), move |event| {
        if matches!(event, Event::Wait) && !is_dead && is_armed.load(Ordering::Relaxed) {
            chip.advance(cycles)?;
            is_dead = true;
        }
        if is_dead {
            Err(io::Error::other("killed"))
        } else {
            Ok(())
        }
    }));
    armed.store(true, Ordering::Relaxed);
    run(&device, BLOCK).unwrap_err();
    card
}

#[test]
fn after_a_kill_the_next_start_gives_the_right_bits_or_asks_for_a_reset() {
    let expected = expected(BLOCK);
    let [mut recovered, mut reserved, mut waiting] = [0; 3];
    for cycles in (100..40_000).step_by(1999) {
        match on(killed_after(cycles).open()) {
            Ok(device) => {
                let found = run(&device, BLOCK)
                    .unwrap_or_else(|error| panic!("after {cycles} cycles: {error}"));
                assert!(found == expected, "after {cycles} cycles");
                recovered += 1;
            }
            Err(error) => {
                let error = error.to_string();
                assert!(
                    error.ends_with("; run `lensing reset`"),
                    "after {cycles} cycles: {error}"
                );
                reserved += u32::from(error.contains("held a multicast's path"));
                waiting += u32::from(error.contains("waiting"));
            }
        }
    }
    println!(
        "{recovered} recovered, {reserved} left a path reserved, and {waiting} a thread waiting"
    );
    assert!(recovered > 0 && reserved > 0 && waiting > 0);
}

#[test]
fn units_whose_clocks_are_gated_are_reset_all_the_same() {
    let card = Installed::new(small());
    card.leave_used();
    assert!(run(&on(card.open()).unwrap(), MLP).unwrap() == expected(MLP));
}

#[test]
fn the_throttle_slows_matmuls_and_attention_and_changes_no_bit() {
    for layers in [MLP, ATTENTION] {
        let chip = Installed::new(small());
        // A throttle that began before the card was opened counts too.
        chip.set_throttle(true);
        let (card, device) = trusted(chip.open());
        let timed = || {
            let started = card.now();
            (run(&device, layers).unwrap(), card.now() - started)
        };
        timed(); // uploads the weights
        let (slow, slow_time) = timed();
        chip.set_throttle(false);
        let (fast, fast_time) = timed();
        println!("{slow_time:?} against {fast_time:?}");
        assert!(slow == fast);
        // Each graph keeps the matrix unit busy for about that long, and part of the rest falls where it would wait.
        assert!(slow_time > fast_time + Duration::from_micros(6));
    }
}

#[test]
fn weights_are_streamed_whichever_ports_the_firmware_takes() {
    let gemv: Layers = |g, x| g.slice_rows(x, 0, 6).and_then(|rows| MLP(g, rows));
    for (banks, ports) in [(8, 0x1110), (7, 0xF)] {
        let card = Installed::new(Options {
            banks,
            management_ports: Some(ports),
            ..small()
        });
        assert!(run(&trusted(card.open()).1, gemv).unwrap() == expected(gemv));
    }
}

fn with_defect(macro_defect: Option<MacroDefect>) -> Installed {
    Installed::new(Options {
        macro_defect,
        ..small()
    })
}

#[test]
fn the_doctor_names_load_macros_that_differ_from_their_twins() {
    for (defect, verdict, words) in [
        (None, Verdict::Good, "give the bits of their plain twins"),
        (
            Some(MacroDefect::CountsCycles),
            Verdict::Doubtful,
            "do not count their delays in instructions",
        ),
        (
            Some(MacroDefect::EarlyStores),
            Verdict::Doubtful,
            "differ from their plain twins in",
        ),
    ] {
        let last = examine(with_defect(defect).open()).pop().unwrap();
        assert_eq!(
            (last.subject, last.verdict),
            ("macros", verdict),
            "{last:?}"
        );
        assert!(last.text.contains(words), "{last:?}");
    }
}

#[test]
fn mini_has_the_right_bits_though_the_timing_of_load_macros_is_off() {
    let image = Image::open(data("sam3/mini/scene-336.png")).unwrap();
    let stages = |device: Device| {
        let found = Sam3::load("mini", &device)
            .unwrap()
            .segment_with_stages(&image, Prompt::new("car"));
        found.unwrap().stages().to_vec()
    };
    let card = |macro_defect| {
        Installed::new(Options {
            macro_defect,
            ..Options::default()
        })
        .open()
    };
    let defect = Some(MacroDefect::EarlyStores);
    assert!(stages(on(card(defect)).unwrap()) == stages(on(card(None)).unwrap()));

    let untried = run(&trusted(with_defect(defect).open()).1, BLOCK);
    assert!(
        !untried.is_ok_and(|found| found == expected(BLOCK)),
        "the defect does no harm"
    );
}

#[test]
fn a_card_whose_plain_kernels_are_wrong_runs_no_graph() {
    let driver = tampered(Installed::new(small()).open(), |event| {
        if let Event::Read(NocNode::PCIE, 1.., bytes) = event {
            bytes.reverse();
        }
        Ok(())
    });
    let error = run(&on(driver).unwrap(), MLP).unwrap_err().to_string();
    assert!(
        error.contains("wrong results in norm; run `lensing reset`"),
        "{error}"
    );
}
