//! What a decoder needs: GEMVs, KV caches, and masks that say how much of a cache counts.

use lensing_graph::{
    AttentionOptions, Backend, Capture, Constant, Cpu, Graph, Input, MASKED, Matrix, Result, Shape,
    Stages, State, Tensor,
};
use lensing_ops::{Options, Precision, Tensix};

use crate::harness::{Bench, Case, compare, open_device};

fn linear(case: &mut Case, x: Tensor, cols: usize, has_bias: bool) -> Result<Tensor> {
    let weights = case.weights(cols, x.cols());
    let bias = has_bias.then(|| case.constant(1, cols));
    let weights = case.g.constant(&weights);
    case.g.linear(x, weights, bias)
}

/// A gated layer with more columns than the grid has cores, and then one whose columns outgrow the stream's circular buffer.
fn gated_layer(case: &mut Case, rows: usize) -> Result<Tensor> {
    let x = case.input(rows, 96);
    let table = case.constant(rows, 32);
    let turned = linear(case, x, 64, true).and_then(|y| case.g.rope(y, table))?;
    let gate = linear(case, turned, 11_000, false).and_then(|y| case.g.silu(y))?;
    let hidden = linear(case, turned, 11_000, true).and_then(|y| case.g.mul(y, gate))?;
    linear(case, hidden, 96, false).and_then(|y| case.g.add(y, x))
}

#[test]
fn gemvs_follow_each_other() {
    let mut bench = Bench::new();
    for (precision, rows, tolerance) in [(Precision::Exact, 12, 1e-2), (Precision::Fast, 32, 3e-2)]
    {
        bench.precision = precision;
        bench.check(rows, tolerance, |case| gated_layer(case, rows));
    }
}

#[test]
fn a_replay_that_stops_part_way_leaves_no_stream_behind() {
    let mut case = Case::new(false);
    let x = case.input(5, 64);
    let layer = |x, name| {
        let weights = case.weights(640, Tensor::cols(x));
        let weights = case.g.constant(&weights);
        case.g.scope(name, |g| g.linear(x, weights, None))
    };
    let y = ["first", "second", "third"]
        .into_iter()
        .try_fold(x, layer)
        .unwrap();
    case.g.output("result", y);
    let mut capture = Tensix::new(open_device(), Options::default())
        .capture(&case.g, Stages::Skip)
        .unwrap();
    assert!(capture.plan().ops.iter().all(|op| op.kernel == "gemv"));
    let expected = case.replay(&mut capture).unwrap();
    for part in ["first", "second"] {
        assert_eq!(
            capture
                .time(None, &|op| op.layer == part, &mut |_| ())
                .unwrap()
                .ops
                .len(),
            1
        );
        assert_eq!(
            case.replay(&mut capture).unwrap(),
            expected,
            "after the {part}"
        );
    }
}

#[test]
fn rows_are_put_anywhere() {
    let bench = Bench::new();
    for [rows, count, cols] in [[1, 1, 1], [100, 12, 300], [64, 64, 20], [500, 77, 40]] {
        bench.check([rows, count, cols], 0.0, |case| {
            let x = case.input(rows, cols);
            let new = case.input(count, cols);
            let at = case.indices(1, rows - count + 1);
            case.g.put_rows(x, new, at)
        });
    }
}

#[test]
fn a_mask_for_each_query() {
    let bench = Bench::new();
    for ([queries, keys, seen], windows, hidden) in [
        ([12, 1024, 700], 1, MASKED),
        ([70, 96, 96], 1, f32::NEG_INFINITY),
        ([5, 64, 3], 1, MASKED),
        ([33, 50, 20], 2, MASKED),
    ] {
        bench.check([queries, keys, seen], 8e-3, |case| {
            let q = case.input(windows * queries, 128);
            let k = case.input(windows * keys, 64);
            let v = case.input(windows * keys, 64);
            let is_seen = |query: usize, key: usize| {
                key == 0 || key < seen && !(query + key).is_multiple_of(3)
            };
            let mask = (0..queries * keys).map(|at| {
                if is_seen(at / keys, at % keys) {
                    0.0
                } else {
                    hidden
                }
            });
            let mask = case.input_of(queries, keys, mask);
            case.g.attention(
                q,
                k,
                v,
                AttentionOptions::heads(4)
                    .kv_heads(2)
                    .windows(windows)
                    .mask(mask),
            )
        });
    }
}

/// Long enough for a tile to have queries whose keys fit in its rings, and then some whose keys do not.
#[test]
fn a_causal_edge_in_a_mask_or_an_option() {
    let bench = Bench::new();
    for ([queries, keys], heads, is_option) in [
        ([600, 600], 100, true),
        ([1100, 1140], 5, false),
        ([70, 700], 1, false),
    ] {
        bench.check([queries, keys], 8e-3, |case| {
            let q = case.input(queries, heads * 32);
            let k = case.input(keys, 32);
            let v = case.input(keys, 32);
            let mask = (0..queries * keys).map(|at| {
                if at % keys <= at / keys + keys - queries {
                    0.0
                } else {
                    MASKED
                }
            });
            let options = AttentionOptions::heads(heads).kv_heads(1);
            let options = if is_option {
                options.causal()
            } else {
                options.mask(case.input_of(queries, keys, mask))
            };
            case.g.attention(q, k, v, options)
        });
    }
}

const CACHE: Shape = Shape::new(4096, 64);
const NEW: Shape = Shape::new(12, CACHE.cols);

/// Fills a cache, and captures a step that attends to it.
fn decoder(backend: &dyn Backend) -> Box<dyn Capture> {
    let cache = State::new("cache", CACHE);
    let mut g = Graph::new();
    let old = g.constant(&Constant::new(
        "old",
        CACHE,
        Case::new(false).noise(CACHE.elements()),
    ));
    g.store(&cache, old).unwrap();
    backend
        .capture(&g, Stages::Skip)
        .unwrap()
        .run(&[], &mut |_| ())
        .unwrap();

    let mut g = Graph::new();
    let x = g.input(NEW);
    let at = g.index_input(1, CACHE.rows - NEW.rows + 1);
    let mask = g.input(Shape::new(NEW.rows, CACHE.rows));
    let all = g.update_rows(&cache, x, at).unwrap();
    let y = g
        .attention(
            x,
            all,
            all,
            AttentionOptions::heads(2).scale(0.05).mask(mask),
        )
        .unwrap();
    g.output("result", y);
    backend.capture(&g, Stages::Skip).unwrap()
}

fn mask_of(seen: usize) -> Vec<f32> {
    (0..NEW.rows * CACHE.rows)
        .map(|at| if at % CACHE.rows < seen { 0.0 } else { MASKED })
        .collect()
}

#[test]
fn one_capture_serves_every_length_of_a_cache() {
    let options = Options {
        guarded: true,
        ..Options::default()
    };
    let mut device = decoder(&Tensix::new(open_device(), options));
    let mut reference = decoder(&Cpu::new());
    assert!(device.plan().ops.iter().map(|op| op.kernel.as_str()).eq([
        "splice",
        "map",
        "attention"
    ]));
    let mut case = Case::new(false);
    // The third step writes beyond what it sees, and the last sees that.
    for (at, seen) in [(0, 12), (27, 39), (4084, 33), (601, 613), (37, 4096)] {
        let x: Vec<_> = case
            .noise(NEW.elements())
            .iter()
            .map(|value| 3.0 * value)
            .collect();
        let mask = mask_of(seen);
        let run = |capture: &mut Box<dyn Capture>| -> Matrix {
            let inputs = [
                Input::Values(&x),
                Input::Indices(&[at]),
                Input::Values(&mask),
            ];
            capture
                .run(&inputs, &mut |_| ())
                .unwrap()
                .take("result")
                .unwrap()
        };
        compare(
            &format!("at {at}, seeing {seen}"),
            &run(&mut device),
            &run(&mut reference),
            1.5e-2,
        );
    }
}

#[test]
fn keys_that_no_query_sees_are_not_read() {
    let mut capture = decoder(&Tensix::new(open_device(), Options::default()));
    let mut cycles = |seen| {
        let x = vec![0.0; NEW.elements()];
        let mask = mask_of(seen);
        let inputs = [
            Input::Values(&x),
            Input::Indices(&[0]),
            Input::Values(&mask),
        ];
        let inputs = capture.signature().check(&inputs).unwrap();
        capture
            .time(Some(inputs), &|op| op.kernel == "attention", &mut |_| ())
            .unwrap()
            .ops[0]
            .time
    };
    let [few, all] = [12, CACHE.rows].map(&mut cycles);
    assert!(2 * few < all, "{few:?} and {all:?}");
}

#[test]
fn heads_between_linear_layers_are_padded_in_the_weights() {
    let layer = |case: &mut Case, rows| {
        let x = case.input(rows, 50);
        let table = case.constant(rows, 72);
        let table = case.g.affine(table, 0.5, 0.0)?;
        let q = linear(case, x, 4 * 72, true).and_then(|q| case.g.rope(q, table))?;
        let k = linear(case, x, 2 * 72, false).and_then(|k| case.g.rope(k, table))?;
        let v = linear(case, x, 2 * 72, true)?;
        let mixed = case
            .g
            .attention(q, k, v, AttentionOptions::heads(4).kv_heads(2))?;
        linear(case, mixed, 50, true)
    };
    Bench::new().check("heads of 72", 1.5e-2, |case| layer(case, 70));

    let mut case = Case::new(false);
    let backend = Tensix::new(open_device(), Options::default());
    let y = layer(&mut case, 70).unwrap();
    case.g.output("result", y);
    let plan = backend.capture(&case.g, Stages::Skip).unwrap().plan();
    let shuffled = plan
        .ops
        .iter()
        .filter(|op| op.kernel == "shuffle")
        .map(|op| op.shape);
    assert!(
        shuffled.eq([Shape::new(70, 96)]),
        "only the table should move: {plan}"
    );
}
