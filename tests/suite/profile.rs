//! The profiler. These tests hold its parts to each other, and none holds a kernel to a time.

use std::time::Duration;

use lensing::graph::{AttentionOptions, Constant, CustomOp, Graph, Shape, Tensor};
use lensing::{Device, Precision, Profile, Profiler};
use lensing_tests::assert_refused;

const SIDE: usize = 512;

/// Three layers of a norm and a linear layer, called `layers.1`, `layers.2` and `layers.10`.
fn layers(weights: &Constant) -> Graph {
    layers_with(|g| g.constant(weights))
}

fn layers_with(weights: impl Fn(&mut Graph) -> Tensor) -> Graph {
    let mut g = Graph::new();
    let mut x = g.input(Shape::new(SIDE, SIDE));
    for layer in [1, 2, 10] {
        x = g.scope(&format!("layers.{layer}"), |g| {
            let normed = g.row_norm(x, &[], true, 1e-5).unwrap();
            let weights = weights(g);
            g.linear(normed, weights, None).unwrap()
        });
    }
    g.output("result", x);
    g
}

fn unread_weights() -> Constant {
    Constant::lazy("weights", Shape::new(SIDE, SIDE), || {
        panic!("a prediction needs no weights")
    })
}

fn profiler(clock_mhz: Option<u32>) -> Profiler {
    Profiler::open("emulator", Precision::Exact, clock_mhz).unwrap()
}

fn sum_of_ops(profile: &Profile) -> Duration {
    profile.ops.iter().map(|op| op.predicted).sum()
}

#[test]
fn a_prediction_is_what_the_timers_of_a_full_run_show() {
    // The two chips must have the same past, so there are no weights that only one is sent, and neither is asked its clock.
    let g = layers_with(|g| g.input(Shape::new(SIDE, SIDE)));
    let mut beside =
        Profiler::beside(lensing_emulator::open(), Precision::Exact, Some(1350)).unwrap();
    beside.every_launch();
    let profile = beside.profile("layers", &g).unwrap();
    assert_eq!(profile.ops.len(), 6);
    for op in &profile.ops {
        assert_eq!(op.measured, Some(op.predicted), "{op:?}");
    }
    assert!(profile.to_string().contains("measured µs"), "{profile}");
}

#[test]
fn a_launch_that_repeats_an_earlier_ones_work_takes_its_time() {
    let mut g = Graph::new();
    // Like launches differ by up to 1.3 µs whatever their length, so these are as long as a real model's.
    let mut x = g.input(Shape::new(16 * SIDE, SIDE));
    for _ in 0..5 {
        let normed = g.row_norm(x, &[], true, 1e-5).unwrap();
        let weights = g.constant(&unread_weights());
        x = g.linear(normed, weights, None).unwrap();
    }
    g.output("result", x);
    let quick = profiler(None).profile("layers", &g).unwrap();
    let mut thorough = profiler(None);
    thorough.every_launch();
    let whole = thorough.profile("layers", &g).unwrap();

    assert_eq!(quick.ops[7].predicted, quick.ops[3].predicted);
    assert_eq!(quick.ops[7].activity, quick.ops[3].activity);
    for (quick, whole) in quick.ops.iter().zip(&whole.ops) {
        let ratio = quick.predicted.div_duration_f64(whole.predicted);
        assert!((ratio - 1.0).abs() < 0.05, "{quick:?} and {whole:?}");
    }
    let ratio = quick
        .predicted
        .replay
        .div_duration_f64(whole.predicted.replay);
    assert!((ratio - 1.0).abs() < 0.02, "{quick}\n{whole}");
}

#[test]
fn a_prediction_has_the_commands_of_a_capture_with_weights() {
    let g = layers(&Constant::new(
        "weights",
        Shape::new(SIDE, SIDE),
        vec![0.25; SIDE * SIDE],
    ));
    let captured = Device::open("emulator", Precision::Exact)
        .unwrap()
        .inspect(&g)
        .unwrap();
    assert_eq!(
        profiler(None).profile("layers", &g).unwrap().hash,
        captured.hash
    );
}

#[test]
fn the_ops_fill_the_replay_and_none_beats_its_roofline() {
    let profile = profiler(None)
        .profile("layers", &layers(&unread_weights()))
        .unwrap();
    assert!(
        (0.9..1.0).contains(&sum_of_ops(&profile).div_duration_f64(profile.predicted.replay)),
        "{profile}"
    );
    let least_transfer = Duration::from_secs_f64((2 * SIDE * SIDE) as f64 / 64e9);
    assert!(
        profile.predicted.upload.min(profile.predicted.download) > least_transfer,
        "{profile}"
    );
    for op in &profile.ops {
        assert!(op.roofline < op.predicted, "{op:?}");
        let busy = op.predicted.mul_f64(op.activity.matrix);
        let multiplying =
            Duration::from_secs_f64((2 * SIDE.pow(3)) as f64 / (2048.0 * 120.0 * 1.35e9));
        assert_eq!(
            op.kernel == "matmul",
            busy.div_duration_f64(multiplying) > 0.99,
            "{op:?}"
        );
    }
}

#[test]
fn linear_layers_are_held_to_the_peak_of_their_own_fidelity() {
    let mut g = Graph::new();
    let x = g.input(Shape::new(SIDE, SIDE));
    let result = g.scope("layers.0", |g| {
        let weights = g.constant(&unread_weights());
        let q = g.linear(x, weights, None).unwrap();
        g.attention(q, x, x, AttentionOptions::heads(8)).unwrap()
    });
    g.output("result", result);
    // LoFi multiplies twice as fast as HiFi2.
    for (precision, speed) in [(Precision::Exact, 1.0), (Precision::Fast, 2.0)] {
        let mut profiler = Profiler::open("emulator", precision, None).unwrap();
        let profile = profiler.profile("block", &g).unwrap();
        let own = profile.linears_share_of_peak().unwrap();
        let of_hifi2 = profile.linears_share_of_hifi2_peak().unwrap();
        assert!(
            (of_hifi2 / own - speed).abs() < 0.02,
            "{own} and {of_hifi2}"
        );
        assert!(
            profile
                .to_string()
                .contains(&format!("linears: {:.0}%", 100.0 * own)),
            "{profile}"
        );
    }
}

#[test]
fn a_slower_clock_takes_longer_but_no_more_than_in_proportion() {
    let g = layers(&unread_weights());
    let [fast, slow] =
        [1350, 900].map(|mhz| sum_of_ops(&profiler(Some(mhz)).profile("layers", &g).unwrap()));
    assert!(
        (1.1..1.51).contains(&slow.div_duration_f64(fast)),
        "{slow:?} and {fast:?}"
    );
    assert_refused(
        Profiler::open("emulator", Precision::Exact, Some(0)),
        &["800 to 1350"],
    );
    assert_refused(
        Profiler::open("cpu", Precision::Exact, None),
        &["keeps no time"],
    );
}

#[test]
fn a_part_runs_alone() {
    let mut profiler = profiler(None);
    profiler.only(["layers.1"]);
    let profile = profiler
        .profile("layers", &layers(&unread_weights()))
        .unwrap();
    assert!(
        profile.ops.iter().map(|op| &op.layer).eq(["layers.1"; 2]),
        "{profile}"
    );
    assert_eq!(profile.predicted.total(), profile.predicted.replay);
}

#[test]
fn more_commands_than_the_ring_of_stamps_holds_and_a_host_function_are_profiled() {
    const STEPS: usize = 1100;
    let mut g = Graph::new();
    let x = g.input(Shape::new(1, 1));
    let mut x = g
        .custom(
            &CustomOp::host_function("copy", |x, _| x[0].values().to_vec()),
            &[x],
            &[],
            x.shape(),
        )
        .unwrap();
    for _ in 0..STEPS {
        x = g.add(x, x).unwrap();
    }
    g.output("result", x);
    let profile = profiler(None).profile("doublings", &g).unwrap();
    assert_eq!(profile.ops.len(), STEPS);
    assert!((0.99..1.0).contains(&sum_of_ops(&profile).div_duration_f64(profile.predicted.replay)));
}
