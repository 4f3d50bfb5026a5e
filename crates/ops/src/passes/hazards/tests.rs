//! Sound schedules pass, and each way of spoiling one is caught.

use lensing_graph::{AttentionOptions, Axis, Conv, Graph, Grid, Shape, Stages, State, Tensor};

use super::*;
use crate::passes::allocate::allocate;
use crate::passes::testing::{constant, graph, linear, norm, scheduled};
use crate::{Options, Precision, Target, compile};

/// The violation in the schedule of `g`, which is sound until `spoil` has changed it.
fn violation(g: &Graph, spoil: impl FnOnce(&mut Schedule, &mut Allocation)) -> String {
    let mut schedule = scheduled(g);
    let mut allocation = allocate(&schedule);
    assert!(check(&schedule, &allocation).is_ok());
    spoil(&mut schedule, &mut allocation);
    check(&schedule, &allocation)
        .err()
        .expect("it is unsound")
        .to_string()
}

fn last_write(schedule: &mut Schedule, launch: usize) -> &mut Access {
    schedule.program.items[launch]
        .accesses
        .iter_mut()
        .rfind(|access| access.fills())
        .unwrap()
}

fn three_norms() -> Graph {
    graph(64, 64, |g, x| (0..3).fold(x, |x, _| norm(g, x)))
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_result_that_is_declared_as_a_read_is_caught() {
    let g = graph(5184, 1024, |g, x| {
        let normed = norm(g, x);
        let [q, k, v] = ["q", "k", "v"].map(|name| linear(g, name, normed, 1024));
        g.scope("attn", |g| {
            g.attention(q, k, v, AttentionOptions::heads(16).windows(9))
        })
        .unwrap()
    });
    let message = violation(&g, |schedule, _| last_write(schedule, 1).mode = Mode::Read);
    assert_says(
        &message,
        &[
            "launch 1 (matmul in attn) reads",
            "of v",
            "nothing has written",
        ],
    );
}

#[test]
fn an_update_of_a_state_that_is_declared_as_a_read_is_caught() {
    let cache = State::new("cache", Shape::new(64, 32));
    let g = graph(1, 32, |g, rows| {
        let at = g.index_input(1, 64);
        g.update_rows(&cache, rows, at).unwrap()
    });
    let message = violation(&g, |schedule, _| {
        schedule.program.items[0].accesses[0].mode = Mode::Read
    });
    assert_says(&message, &["cache", "no launch writes it"]);
}

#[test]
fn the_parts_of_a_concat_must_cover_it_once() {
    let g = graph(64, 64, |g, x| g.concat(Axis::Columns, x, x).unwrap());
    let with_second = |rows, cols| {
        violation(&g, |schedule, _| {
            last_write(schedule, 1).mode = Mode::Write(Some(Block { rows, cols }))
        })
    };
    assert_says(&with_second(1..2, 1..4), &["launch 1", "written already"]);
    for short in [with_second(0..2, 2..3), with_second(1..2, 2..4)] {
        assert_says(&short, &["the host reads", "8 pages only 6"]);
    }
    for long in [with_second(0..2, 3..5), with_second(1..3, 2..4)] {
        assert_says(&long, &["past the edge"]);
    }
}

#[test]
fn a_write_to_a_constant_is_caught() {
    let g = graph(64, 64, |g, x| linear(g, "fc", x, 64));
    let message = violation(&g, |schedule, _| {
        schedule.program.items[0].accesses[1].mode = Mode::Update
    });
    assert_says(&message, &["launch 0", "is a constant"]);
}

#[test]
fn a_tensor_that_loses_its_place_too_soon_is_caught() {
    let g = graph(64, 64, |g, x| {
        let residual = norm(g, x);
        let first = norm(g, residual);
        let second = norm(g, first);
        g.add(second, residual).unwrap()
    });
    let moved_onto_residual = |launch: usize| {
        violation(&g, |schedule, allocation| {
            let [residual, other] =
                [0, launch].map(|at| schedule.program.items[at].first_result().id);
            allocation.regions[other.0] = allocation.regions[residual.0].clone();
        })
    };
    assert_says(&moved_onto_residual(1), &["launch 1", "which is in use"]);
    assert_says(
        &moved_onto_residual(2),
        &["launch 3", "which launch 2 (norm in norm) has overwritten"],
    );
}

#[test]
fn scratch_memory_that_reaches_a_tensor_or_the_stream_is_caught() {
    let all_of_l1 = |schedule: &mut Schedule, _: &mut Allocation| {
        schedule.program.items[1].scratch_bytes = crate::target::ARENA_BYTES;
    };
    assert_says(
        &violation(&three_norms(), all_of_l1),
        &["launch 1", "writes scratch memory over %"],
    );
    let decoding = graph(1, 64, |g, x| linear(g, "fc", x, 64));
    let message = violation(&decoding, |schedule, _| {
        schedule.program.items[0].scratch_bytes += 64
    });
    assert_says(&message, &["over the stream of weights"]);
}

#[test]
fn a_prefetch_that_meets_the_launch_before_is_caught() {
    let layers = graph(5184, 1024, |g, x| {
        let first = linear(g, "first", x, 1024);
        let second = linear(g, "second", first, 1024);
        let normed = norm(g, second);
        let third = linear(g, "third", normed, 1024);
        let reversed: Vec<u32> = (0..5184).rev().collect();
        let moved = g.gather_rows(third, reversed).unwrap();
        let fourth = linear(g, "fourth", moved, 1024);
        let computed = g.input(Shape::new(1024, 64));
        g.matmul(fourth, computed).unwrap()
    });
    let (heads, columns) = (Some(Prefetch::Heads), Some(Prefetch::Columns));
    let planned = allocate(&scheduled(&layers)).prefetches;
    assert_eq!(planned[..4], [None, heads, None, columns]);
    let forced = |launch: usize, prefetch| {
        violation(&layers, |_, allocation| {
            allocation.prefetches[launch] = prefetch
        })
    };
    assert_says(
        &forced(1, columns),
        &["prefetches over scratch memory", "first"],
    );
    assert_says(&forced(2, heads), &["nothing to prefetch"]);
    assert_says(&forced(5, columns), &["multicasts across launch 4"]);
    assert_says(&forced(6, heads), &["no constant"]);
    let message = violation(&layers, |schedule, allocation| {
        let operand = schedule.program.items[2].reads().next().unwrap();
        let early = schedule.program.items[3].early.as_mut().unwrap();
        early.bytes = allocation.region(operand.id).bytes.clone();
    });
    assert_says(&message, &["prefetches over", "of second"]);
}

#[test]
fn a_missing_barrier_is_caught() {
    let message = violation(&three_norms(), |schedule, _| {
        schedule.waits[2] = Wait::Nothing
    });
    assert_says(
        &message,
        &[
            "launch 2 (norm in norm) does not wait for launch 1",
            "read after write",
        ],
    );
}

#[test]
fn a_place_that_is_used_again_makes_its_writer_wait_for_the_last_reader() {
    let schedule = scheduled(&graph(64, 64, |g, x| (0..4).fold(x, |x, _| norm(g, x))));
    let Hazards(hazards) = check(&schedule, &allocate(&schedule)).unwrap();
    let content = Content::Tensor(schedule.program.items[0].first_result().id);
    let on_first: Vec<_> = hazards
        .iter()
        .filter(|it| it.content == content)
        .map(|it| (it.later, it.earlier, it.kind))
        .collect();
    let expected = [
        (1, 0, HazardKind::ReadAfterWrite),
        (2, 0, HazardKind::WriteAfterWrite),
        (2, 1, HazardKind::WriteAfterRead),
    ];
    assert_eq!(on_first, expected);
}

/// Seeded ops on tensors of one shape, with loads and stores anywhere among them.
fn random_graph(rng: &mut fastrand::Rng) -> Graph {
    let rows = rng.choice([1, 6, 40, 96, 3900]).unwrap();
    let cols = rng.choice([16, 40, 64, 96]).unwrap();
    let shape = Shape::new(rows, cols);
    let states = [
        State::new("a", shape),
        State::new("b", shape),
        State::bfp8_eligible("c", shape),
    ];
    let mut g = Graph::new();
    let mut pool = vec![g.input(shape), constant(&mut g, "table", rows, cols)];
    for _ in 0..rng.usize(..12) {
        let [x, y] = [(); 2].map(|()| *rng.choice(&pool).unwrap());
        let state = rng.choice(&states).unwrap();
        let result = random_op(&mut g, rng.usize(..16), x, y, state);
        pool.push(result.unwrap());
    }
    g.stage("stage", *rng.choice(&pool).unwrap());
    g.output("result", *pool.last().unwrap());
    g
}

fn random_op(
    g: &mut Graph,
    choice: usize,
    x: Tensor,
    y: Tensor,
    state: &State,
) -> lensing_graph::Result<Tensor> {
    let Shape { rows, cols } = x.shape();
    match choice {
        0 => Ok(linear(g, "fc", x, cols)),
        1 => Ok(norm(g, x)),
        2 => g.gelu(x),
        3 | 4 => g.add(x, y),
        5 | 6 => Ok(g.load(state)),
        7 | 8 => g.store(state, x).map(|()| x),
        9 => {
            let row = g.slice_rows(x, 0, 1)?;
            let at = g.index_input(1, rows);
            g.update_rows(state, row, at)
        }
        10 => {
            let both = g.concat(Axis::Columns, x, y)?;
            g.slice_columns(both, cols, cols)
        }
        11 => {
            let both = g.concat(Axis::Rows, x, y)?;
            g.slice_rows(both, 0, rows)
        }
        12 => {
            let sums = g.sum_rows(y)?;
            g.mul(x, sums)
        }
        13 => {
            let grid = Grid {
                height: rows,
                width: 1,
            };
            g.max_pool(
                x,
                Conv {
                    grid,
                    kernel: 3,
                    stride: 1,
                    padding: 1,
                },
            )
        }
        _ => {
            let [q, k, v] = [x, y, y].map(|x| linear(g, "projection", x, cols));
            g.attention(q, k, v, AttentionOptions::heads(2))
        }
    }
}

#[test]
fn the_schedules_of_random_graphs_are_sound() {
    let mut launches = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let g = random_graph(&mut rng);
        let options = Options {
            precision: if rng.bool() {
                Precision::Fast
            } else {
                Precision::Exact
            },
            guarded: rng.bool(),
            spilled: rng.bool(),
            ..Options::default()
        };
        let stages = if rng.bool() {
            Stages::Keep
        } else {
            Stages::Skip
        };
        match compile(&g, stages, Target::p150(options)) {
            Ok(compiled) => launches += compiled.plan().ops.len(),
            Err(error) => panic!("seed {seed}: {error}"),
        }
    }
    assert!(launches > 1000, "{launches}");
}
