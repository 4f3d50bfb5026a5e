//! Every kernel gives the same bits however the cores, the units and the NoCs are delayed, and the same cycles however
//! the emulator is run.

use std::num::NonZero;
use std::sync::Arc;

use lensing_chip::grid::CoreGrid;
use lensing_emulator::chip;
use lensing_graph::ir::Nodes;
use lensing_graph::{
    AttentionBias, AttentionOptions, Backend, Capture, Constant, Conv, Graph, Input, Result, Shape,
    Stages,
};
use lensing_ops::{Options, Precision, Target, Tensix};
use lensing_runtime::probes::{pattern, relay, relayed};
use lensing_runtime::{CommandBuffer, Device};

/// Ragged in its rows.
const TOKENS: Shape = Shape {
    rows: 300,
    cols: 128,
};
/// Enough for multicasts along rows and columns, and for tiles with unequal shares.
const SMALL: CoreGrid = CoreGrid { cols: 3, rows: 10 };

fn noise(seed: u64, shape: Shape) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..shape.elements())
        .map(|_| (rng.f32() - 0.5) / 4.0)
        .collect()
}

/// A transformer block, and with `ranked` the ops whose path depends on its values.
fn graph(ranked: bool) -> Result<Graph> {
    let mut g = Graph::new();
    let mut constant = |seed, rows, cols| {
        let shape = Shape::new(rows, cols);
        g.constant(&Constant::new("constant", shape, noise(seed, shape)))
    };
    let gain = constant(1, 1, 128);
    let bias = constant(2, 1, 128);
    let mixing = constant(3, 128, 128);
    let up = constant(4, 768, 128);
    let down = constant(5, 128, 768);
    let (by_row, by_column) = (constant(6, 29, 32), constant(7, 39, 32));
    let x = g.input(TOKENS);
    let normal = g.layer_norm(x, gain, bias, 1e-5)?;
    let mixed = g.linear(normal, mixing, Some(bias))?;
    let (height, width) = (15, 20);
    let grid = lensing_graph::Grid { height, width };
    let by_distance = g.relative_bias(mixed, grid, by_row, by_column)?;
    let relative = g.attention(x, x, x, AttentionOptions::heads(4).bias(by_distance))?;
    g.output("relative", relative);
    let by_place = AttentionBias::RowAndColumn {
        grid,
        by_row: g.slice_columns(mixed, 3, 2 * height)?,
        by_column: g.slice_columns(mixed, 50, 2 * width)?,
    };
    let biased = g.attention(x, x, x, AttentionOptions::heads(2).bias(by_place))?;
    g.output("biased", biased);
    let attended = g.attention(mixed, normal, x, AttentionOptions::heads(2))?;
    // On the small grid this norm keeps a team's shards, and the weights of the layer after it arrive meanwhile.
    let hidden = g
        .linear(attended, up, None)
        .and_then(|hidden| g.gelu(hidden))
        .and_then(|hidden| g.row_norm(hidden, &[], true, 1e-5))?;
    let x = g
        .linear(hidden, down, Some(bias))
        .and_then(|narrowed| g.add(narrowed, x))?;
    let reversed = g.gather_rows(x, (0..TOKENS.rows as u32).rev().collect::<Arc<_>>())?;
    let gated = g.mul(x, reversed)?;
    let corner = g
        .slice_rows(gated, 7, 40)
        .and_then(|rows| g.transpose(rows))?;
    g.output("gated", gated);
    g.output("corner", corner);
    if ranked {
        let best = g
            .slice_rows(gated, 0, 1)
            .and_then(|scores| g.top_k(scores, 20))?;
        let chosen = g.take_rows(x, best.indices)?;
        g.output("chosen", chosen);
    }
    Ok(g)
}

/// A step of a decoder, whose weights are streamed.
fn decoding_graph() -> Result<Graph> {
    let mut g = Graph::new();
    let mut constant = |seed, rows, cols| {
        let shape = Shape::new(rows, cols);
        g.constant(&Constant::new("constant", shape, noise(seed, shape)))
    };
    let bias = constant(1, 1, 128);
    let mixing = constant(2, 128, 128);
    let up = constant(3, 4096, 128);
    let down = constant(4, 128, 4096);
    let mask = constant(5, 12, TOKENS.rows);
    let cache = g.input(TOKENS);
    let at = g.index_input(1, 100);
    let x = g.slice_rows(cache, 7, 12)?;
    let keys = g
        .linear(x, mixing, Some(bias))
        .and_then(|new| g.put_rows(cache, new, at))?;
    let attended = g.attention(x, keys, cache, AttentionOptions::heads(2).mask(mask))?;
    let hidden = g
        .linear(attended, up, None)
        .and_then(|hidden| g.silu(hidden))?;
    let x = g
        .linear(hidden, down, Some(bias))
        .and_then(|narrowed| g.mul(narrowed, x))?;
    g.output("x", x);
    Ok(g)
}

/// An image that is enlarged, convolved and normalised, and one that is filtered and pooled; three matmuls in one
/// launch; attention with keys that a column shares, with keys in parts, and in small windows.
fn image_graph() -> Result<Graph> {
    let mut g = Graph::new();
    let constant = |seed, rows, cols| {
        Constant::new(
            "constant",
            Shape::new(rows, cols),
            noise(seed, Shape::new(rows, cols)),
        )
    };
    let x = g.input(TOKENS);
    let gain = g.constant(&constant(1, 1, 32));
    let [q, k, v] = [2, 3, 4].map(|seed| {
        let weights = g.constant(&constant(seed, 64, TOKENS.cols));
        g.linear(x, weights, None)
    });
    let x = g.attention(q?, k?, v?, AttentionOptions::heads(1))?;
    let conv = Conv {
        grid: lensing_graph::Grid {
            height: 48,
            width: 72,
        },
        kernel: 3,
        stride: 1,
        padding: 1,
    };
    let enlarged = g.gather_rows(
        x,
        (0..conv.grid.cells() as u32)
            .map(|at| at / 16)
            .collect::<Arc<_>>(),
    )?;
    let mixed = g.conv(enlarged, &constant(5, 32, 9 * 64), None, conv)?;
    let normal = g.group_norm(mixed, gain, gain, 4, 1e-5)?;
    g.output("normal", normal);
    let conv = Conv {
        grid: lensing_graph::Grid {
            height: 15,
            width: 20,
        },
        ..conv
    };
    let filtered = g.grouped_conv(x, &constant(6, 64, 9), None, conv, 64)?;
    let pooled = g.max_pool(filtered, Conv { stride: 2, ..conv })?;
    g.output("pooled", pooled);
    let queries = g.slice_rows(enlarged, 0, 1000)?;
    let keys = g.slice_rows(enlarged, 1000, 1200)?;
    let shared = g.attention(queries, keys, keys, AttentionOptions::heads(1))?;
    g.output("shared", shared);
    // Logits this large send query tiles into the second round.
    let steep = AttentionOptions::heads(1).scale(40.0);
    let redone = g.attention(queries, keys, keys, steep)?;
    g.output("redone", redone);
    // So few queries leave the keys to several cores. Their layer takes the scale.
    let few = g.slice_rows(x, 0, 40)?;
    let weights = g.constant(&constant(7, 64, 64));
    let few = g.linear(few, weights, None)?;
    let in_parts = g.attention(few, enlarged, enlarged, AttentionOptions::heads(2))?;
    g.output("in parts", in_parts);
    let packed = g.attention(
        enlarged,
        enlarged,
        enlarged,
        AttentionOptions::heads(1).windows(enlarged.rows() / 16),
    )?;
    g.output("packed", packed);
    Ok(g)
}

/// What `replay` gives, and the cycle of the last reading of a wall clock.
fn run<T>(
    graph: &Graph,
    precision: Precision,
    chip: chip::Options,
    replay: impl FnOnce(&mut Box<dyn Capture>, &[Input]) -> Result<T>,
) -> (T, u64) {
    let (driver, log) = lensing_emulator::open_logged("emulator", chip);
    let backend = Tensix::new(
        Device::open(driver).unwrap(),
        Options {
            precision,
            guarded: true,
            ..Options::default()
        },
    );
    let mut capture = backend.capture(graph, Stages::Skip).unwrap();
    log.take();
    let inputs = [Input::Values(&noise(0, TOKENS)), Input::Indices(&[59])];
    let outputs = replay(&mut capture, &inputs[..graph.inputs().len()]);
    let outputs = outputs
        .unwrap_or_else(|error| panic!("schedule {}, {precision:?}: {error}", chip.schedule));
    let cycles: Vec<_> = log.take().iter().map(|sample| sample.cycle).collect();
    (
        outputs,
        cycles.iter().max().unwrap() - cycles.iter().min().unwrap(),
    )
}

fn assert_same_bits(grid: CoreGrid, schedules: impl Iterator<Item = u64> + Clone) {
    schedules
        .clone()
        .for_each(|schedule| assert_relays(grid, schedule));
    let graphs = [
        graph(true).unwrap(),
        decoding_graph().unwrap(),
        image_graph().unwrap(),
    ];
    for (graph, precision) in graphs
        .iter()
        .flat_map(|graph| [(graph, Precision::Exact), (graph, Precision::Fast)])
    {
        let run = |schedule| {
            run(
                graph,
                precision,
                chip::Options {
                    grid,
                    schedule,
                    ..chip::Options::default()
                },
                |capture, inputs| capture.run(inputs, &mut |_| ()),
            )
        };
        let (expected, cycles) = run(0);
        for schedule in schedules.clone() {
            let (found, delayed) = run(schedule);
            assert!(
                found == expected,
                "schedule {schedule} changes the bits in {precision:?}"
            );
            assert!(delayed > cycles, "schedule {schedule} delays nothing");
        }
    }
}

/// The firmware's own test of the NoCs is a kernel too, though no graph has it.
fn assert_relays(grid: CoreGrid, schedule: u64) {
    let options = chip::Options {
        grid,
        schedule,
        ..chip::Options::default()
    };
    let device = Device::open(lensing_emulator::open_with("emulator", options)).unwrap();
    let source = device.allocate(64, grid.cols + grid.rows).unwrap();
    let mut commands = CommandBuffer::new();
    let input = pattern(0, source.bytes());
    let target = relay(&device, &mut commands, "relay", &source).unwrap();
    device.write(&source, &input).unwrap();
    device
        .replay(&device.load(commands).unwrap(), &mut |_, _| {})
        .unwrap();
    assert!(
        device.read(&target).unwrap() == relayed(&device, &input, 64),
        "schedule {schedule} changes a relay"
    );
}

#[test]
fn the_graphs_have_every_kernel_that_a_graph_of_ours_can() {
    let backend = Tensix::new(crate::harness::open_device(), Options::default());
    let plans = [graph(true), decoding_graph(), image_graph()]
        .map(|g| backend.capture(&g.unwrap(), Stages::Skip).unwrap().plan());
    let names = lensing_chip::abi::kernels::KERNELS
        .iter()
        .map(|kernel| kernel.name);
    let mut missing: Vec<_> = names
        .filter(|name| {
            plans
                .iter()
                .flat_map(|plan| &plan.ops)
                .all(|op| op.kernel != *name)
        })
        .collect();
    missing.sort_unstable();
    assert_eq!(missing, ["custom", "delay", "relay"]);
}

#[test]
fn the_block_has_a_norm_in_shards_under_a_prefetch() {
    let target = Target {
        grid: SMALL,
        ..Target::p150(Options::default())
    };
    let trace = lensing_ops::trace(&graph(false).unwrap(), target).unwrap();
    for part in [
        "in shards",
        "prefetches to all cores",
        "prefetches to the first row",
    ] {
        assert!(trace.contains(part), "no `{part}` in {trace}");
    }
}

#[test]
fn the_image_has_every_way_to_share_out_an_attention() {
    let target = Target {
        grid: SMALL,
        ..Target::p150(Options::default())
    };
    let trace = lensing_ops::trace(&image_graph().unwrap(), target).unwrap();
    for part in ["multicast", "adding up the parts", "curved"] {
        assert!(trace.contains(part), "no `{part}` in {trace}");
    }
}

/// Both keep values in slots of Dst that the matmul before them has cleared, while T1 goes on clearing others.
#[test]
fn no_store_to_an_undefined_row_races_with_a_clearing() {
    let conv = Conv {
        grid: lensing_graph::Grid {
            height: 15,
            width: 20,
        },
        kernel: 3,
        stride: 1,
        padding: 1,
    };
    for pools in [false, true] {
        let mut g = Graph::new();
        let x = g.input(TOKENS);
        let narrow = Shape::new(32, TOKENS.cols);
        let weights = g.constant(&Constant::new("weights", narrow, noise(1, narrow)));
        let x = g.linear(x, weights, None).unwrap();
        let y = if pools {
            g.max_pool(x, conv)
        } else {
            g.attention(x, x, x, AttentionOptions::heads(1))
        };
        g.output("y", y.unwrap());
        let [plain, delayed] = [0, 1].map(|schedule| {
            let chip = chip::Options {
                grid: SMALL,
                schedule,
                ..chip::Options::default()
            };
            run(&g, Precision::Exact, chip, |capture, inputs| {
                capture.run(inputs, &mut |_| ())
            })
            .0
        });
        assert!(plain == delayed);
    }
}

#[test]
fn a_few_schedules_give_the_same_bits() {
    assert_same_bits(SMALL, 1..=4);
}

#[test]
#[ignore = "takes minutes"]
fn a_hundred_schedules_give_the_same_bits() {
    assert_same_bits(SMALL, 1..=100);
    assert_same_bits(CoreGrid::P150, 1..=100);
}

/// A race between cores can go either way, and moves one launch by up to 0.6 µs. So the window's bias shows only in a sum.
#[test]
fn cycles_depend_on_neither_the_arithmetic_nor_much_on_the_window() {
    let usual = chip::Options {
        grid: SMALL,
        ..chip::Options::default()
    };
    let timed = chip::Options {
        timing_only: true,
        ..usual
    };
    let shortest = chip::Options {
        window: NonZero::<u64>::MIN,
        ..timed
    };
    // Without arithmetic the logits are whatever memory held, which only a timed replay accepts.
    let time = |capture: &mut Box<dyn Capture>, inputs: &[Input]| {
        let inputs = capture.signature().check(inputs)?;
        capture.time(Some(inputs), &|_| true, &mut |_| ())
    };
    let (mut coarse, mut fine) = (0, 0);
    for graph in [graph(false), image_graph()].map(Result::unwrap) {
        for precision in [Precision::Exact, Precision::Fast] {
            let [full, without_arithmetic, finest] =
                [usual, timed, shortest].map(|options| run(&graph, precision, options, time).1);
            println!("{full} cycles, and {finest} with the shortest window");
            assert_eq!(without_arithmetic, full);
            coarse += full;
            fine += finest;
        }
    }
    assert!(coarse.abs_diff(fine) * 100 <= fine);
}
