//! What outlives one run: states, weights and the plan.

use lensing_graph::{
    AttentionOptions, Backend, Capture, Constant, CustomOp, Graph, Input, Shape, Stages, State,
};
use lensing_ops::{Options, Tensix};

use crate::harness::open_device;

fn backend() -> Tensix {
    Tensix::new(open_device(), Options::default())
}

fn run(capture: &mut Box<dyn Capture>, inputs: &[&[f32]]) -> Vec<f32> {
    let inputs: Vec<_> = inputs.iter().map(|values| Input::Values(values)).collect();
    capture
        .run(&inputs, &mut |_| ())
        .unwrap()
        .take("result")
        .unwrap()
        .into_values()
}

#[test]
fn a_state_passes_between_captures_and_changes_only_when_a_run_ends() {
    let backend = backend();
    let shape = Shape::new(1, 3);
    let state = State::new("counter", shape);
    let mut g = Graph::new();
    let old = g.load(&state);
    let new = g.affine(old, 2.0, 0.0).unwrap();
    g.store(&state, new).unwrap();
    let sum = g.add(old, new).unwrap();
    g.output("result", sum);
    let mut double = backend.capture(&g, Stages::Skip).unwrap();
    let refusal = double.run(&[], &mut |_| ()).unwrap_err().to_string();
    assert!(
        refusal.contains("counter") && refusal.contains("before any run"),
        "{refusal}"
    );

    let mut g = Graph::new();
    let x = g.input(shape);
    g.store(&state, x).unwrap();
    g.output("result", x);
    run(
        &mut backend.capture(&g, Stages::Skip).unwrap(),
        &[&[1.0, 2.0, -3.0]],
    );
    assert_eq!(run(&mut double, &[]), [3.0, 6.0, -9.0]);
    assert_eq!(run(&mut double, &[]), [6.0, 12.0, -18.0]);

    let mut g = Graph::new();
    let x = g.input(shape);
    let new = g.affine(x, 1.0, 1.0).unwrap();
    g.store(&state, new).unwrap();
    let old = g.load(&state);
    g.output("result", old);
    assert_eq!(
        run(
            &mut backend.capture(&g, Stages::Skip).unwrap(),
            &[&[0.0; 3]]
        ),
        [4.0, 8.0, -12.0]
    );
    assert_eq!(run(&mut double, &[]), [3.0; 3]);
}

/// Layers whose results reuse each other's memory.
fn layers(width: usize, weights: &Constant) -> Graph {
    let mut g = Graph::new();
    let mut x = g.input(Shape::new(100, width));
    for _ in 0..6 {
        let weights = g.constant(weights);
        let normed = g.row_norm(x, &[], true, 1e-5).unwrap();
        let y = g.linear(normed, weights, None).unwrap();
        g.stage("linear", y);
        let y = g.gelu(y).unwrap();
        x = g.add(x, y).unwrap();
    }
    g.output("result", x);
    g
}

#[test]
fn neither_placement_nor_stages_nor_other_captures_change_a_bit() {
    let device = open_device();
    let width = 70;
    let wave = |count: usize| {
        (0..count)
            .map(|at| (at as f32 * 0.37).sin() * 0.2)
            .collect::<Vec<_>>()
    };
    let g = layers(
        width,
        &Constant::new("weights", Shape::new(width, width), wave(width * width)),
    );
    let x = wave(100 * width);
    let capture = |options, stages| {
        Tensix::new(device.clone(), options)
            .capture(&g, stages)
            .unwrap()
    };
    let mut first = capture(Options::default(), Stages::Skip);
    let expected = run(&mut first, &[&x]);
    for (guarded, spilled, stages) in [
        (true, false, Stages::Skip),
        (false, true, Stages::Skip),
        (false, false, Stages::Keep),
    ] {
        let options = Options {
            guarded,
            spilled,
            ..Options::default()
        };
        assert_eq!(
            run(&mut capture(options, stages), &[&x]),
            expected,
            "{options:?}, {stages:?}"
        );
    }
    assert_eq!(run(&mut first, &[&x]), expected);
}

#[test]
fn the_plan_shows_fusion_and_placement() {
    let weights = Constant::new("weights", Shape::new(64, 64), vec![0.5; 64 * 64]);
    let plan = backend()
        .capture(&layers(64, &weights), Stages::Skip)
        .unwrap()
        .plan();
    let lines: Vec<_> = plan
        .ops
        .iter()
        .map(|op| (op.kernel.as_str(), op.placement.as_str()))
        .collect();
    assert_eq!(
        lines[..3],
        [("norm", "L1"), ("matmul", "L1"), ("map", "L1")]
    );
    assert_eq!((lines.len(), lines[17]), (18, ("map", "DRAM")));
    assert_eq!(
        (plan.ops[2].detail.as_str(), plan.ops[2].bytes),
        ("gelu, add", 8 * 2048)
    );
    // Six tiles of weights, two of them padding; the input and the result.
    assert_eq!(
        (plan.resident_bytes, plan.working_bytes),
        (6 * 2048, 16 * 2048)
    );
    assert!(plan.to_string().contains("18 ops"), "{plan}");
}

#[test]
fn weights_are_read_once_for_all_captures() {
    static READS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let weights = Constant::lazy("weights", Shape::new(8, 8), || {
        READS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        vec![0.5; 64]
    });
    let backend = backend();
    for stages in [Stages::Skip, Stages::Keep] {
        backend.capture(&layers(8, &weights), stages).unwrap();
    }
    assert_eq!(READS.load(std::sync::atomic::Ordering::Relaxed), 1);
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let backend = backend();
    let refusal = |build: &dyn Fn(&mut Graph) -> lensing_graph::Tensor| {
        let mut g = Graph::new();
        let result = g.scope("layer.7", build);
        g.output("result", result);
        backend
            .capture(&g, Stages::Skip)
            .err()
            .expect("it does not fit")
            .to_string()
    };
    let message = refusal(&|g| {
        let x = g.input(Shape::new(320, 2048));
        g.attention(x, x, x, AttentionOptions::heads(1)).unwrap()
    });
    assert!(
        message.contains("layer.7") && message.contains("KiB"),
        "{message}"
    );
    let message = refusal(&|g| {
        let x = g.input(Shape::new(1, 1));
        g.custom(
            &CustomOp::new("stale", &[0; 1024], |_, _| vec![0.0]),
            &[x],
            &[],
            x.shape(),
        )
        .unwrap()
    });
    assert!(
        message.contains("stale") && message.contains("lensing-kernel-build"),
        "{message}"
    );
    let message = refusal(&|g| g.input(Shape::new(1 << 20, 1 << 15)));
    assert!(
        message.contains("layer.7") && message.contains("1048576"),
        "{message}"
    );
}
