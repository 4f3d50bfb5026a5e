//! Tiled inference, with a scripted model whose right answers are known.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use lensing::graph::Stages;
use lensing::model::Search;
use lensing::{Image, Mask, ModelPool, Prompt, Rect, Segmentation, Segmenter, TileSize, Tiling};
use lensing_tests::labelling::label;
use lensing_tests::scripted::{Scripted, crowd, draw, ellipse};
use lensing_tests::{assert_refused, read_json};

const THING: &str = Scripted::PHRASE;

fn tiling(size: TileSize) -> Tiling {
    Tiling::new(size, Tiling::DEFAULT_OVERLAP).unwrap()
}

fn segment_with(
    models: &[&Scripted],
    image: &Image,
    prompts: &[Prompt],
    tiling: Tiling,
) -> lensing::Result<Vec<Segmentation>> {
    let pool = ModelPool::new(models.iter().map(|model| model.load()));
    let prepared = pool.preparer().prepare(image)?;
    pool.tiler(image, &prepared, tiling)
        .segment(prompts, Stages::Skip)
}

fn segment(model: &Scripted, image: &Image, tiling: Tiling) -> Segmentation {
    segment_with(&[model], image, &[THING.into()], tiling)
        .unwrap()
        .remove(0)
}

/// Asserts that `found` are `objects`, each once and with at least this `iou`.
#[track_caller]
fn assert_same(found: &[Mask], objects: &[Mask], iou: f64, case: &str) {
    for object in objects {
        let best = found
            .iter()
            .map(|mask| mask.iou(object))
            .fold(0.0, f64::max);
        assert!(
            best >= iou,
            "{case}: the object at {:?} has an IoU of {best}",
            object.bounds()
        );
    }
    let extra = found
        .iter()
        .filter(|mask| objects.iter().all(|object| mask.iou(object) < iou));
    let extra: Vec<_> = extra.map(Mask::bounds).collect();
    assert_eq!(
        found.len(),
        objects.len(),
        "{case}: {extra:?} match nothing"
    );
}

/// The same for what `model` finds in a drawing of `objects`, as masks and as a detector's boxes.
#[track_caller]
fn assert_finds(
    model: &Scripted,
    size: Rect,
    objects: &[Mask],
    tiling: Tiling,
    iou: f64,
    case: &str,
) -> usize {
    let image = draw(size, objects);
    let found = segment(model, &image, tiling);
    assert!(!found.is_saturated(), "{case}");
    let masks: Vec<_> = found
        .instances()
        .iter()
        .map(|it| it.mask().clone())
        .collect();
    assert_same(&masks, objects, iou, case);

    let pool = ModelPool::new([model.load()]);
    let prepared = pool.preparer().prepare(&image).unwrap();
    let detected = pool
        .tiler(&image, &prepared, tiling)
        .detect(&Search::new(["other", THING]), Stages::Skip)
        .unwrap();
    let filled = |edges: [f32; 4]| Mask::filled(size, Rect::new(edges.map(|edge| edge as u32)));
    let boxes: Vec<_> = detected
        .of_phrase(1)
        .map(|(it, _)| filled(it.box_xyxy()))
        .collect();
    let bounds: Vec<_> = objects
        .iter()
        .map(|object| Mask::filled(size, object.bounds()))
        .collect();
    assert_same(&boxes, &bounds, iou, &format!("{case}, as boxes"));
    assert!(detected.masks().is_none());
    found.tiles()
}

fn block(size: Rect, edges: [u32; 4]) -> Mask {
    Mask::filled(size, Rect::new(edges))
}

#[test]
fn the_default_finds_every_object_of_a_crowd_once() {
    let cases = [
        ([640, 480], [8, 6], 10),
        ([700, 700], [14, 14], 12),
        ([901, 613], [20, 13], 20),
        ([2400, 120], [48, 3], 16),
        ([150, 1500], [3, 30], 8),
    ];
    for ([width, height], cells, queries) in cases {
        for seed in 0..2 {
            let size = Rect::of_size(width, height);
            let case = format!("{width}x{height}, seed {seed}");
            let tiles = assert_finds(
                &Scripted::new(queries),
                size,
                &crowd(size, cells, seed),
                Tiling::default(),
                0.75,
                &case,
            );
            assert!(tiles > 4, "{case}: one split cannot have been enough");
        }
    }
}

#[test]
fn a_crowd_that_leaves_no_gap_stays_apart() {
    let size = Rect::of_size(600, 480);
    let brick = |place: u32| {
        let (left, top) = (place % 12 * 50, place / 12 * 40);
        block(size, [left, top, left + 50, top + 40])
    };
    let wall: Vec<_> = (0..144).map(brick).collect();
    for overlap in [0.05, 0.25, 0.5] {
        let tiling = Tiling::new(TileSize::Auto, overlap).unwrap();
        assert_finds(
            &Scripted::new(40),
            size,
            &wall,
            tiling,
            0.8,
            &format!("overlap {overlap}"),
        );
    }
}

#[test]
fn only_the_crowded_part_and_phrase_are_tiled() {
    let size = Rect::of_size(1000, 1000);
    let corner = Rect::of_size(300, 300);
    let mut objects: Vec<_> = crowd(corner, [6, 6], 1)
        .iter()
        .map(|it| it.placed(size, corner))
        .collect();
    objects.push(ellipse(size, Rect::new([320, 100, 980, 900])));
    let model = Scripted::new(16);
    assert!(assert_finds(&model, size, &objects, Tiling::default(), 0.75, "a corner") <= 20);
    let results = segment_with(
        &[&model],
        &draw(size, &objects),
        &["other".into(), THING.into()],
        Tiling::default(),
    )
    .unwrap();
    assert_eq!((results[0].tiles(), results[1].instances().len()), (0, 37));
}

#[test]
fn an_object_of_any_size_comes_out_whole_wherever_the_seams_fall() {
    let size = Rect::of_size(1000, 700);
    let model = Scripted::new(20);
    for side in [14, 45, 70, 130, 199, 260, 520] {
        for step in 0..9 {
            let (left, top) = (3 + step * 53, 2 + step * 21);
            let objects = [ellipse(
                size,
                Rect::new([left, top, left + side, top + side * 3 / 4]),
            )];
            let case = format!("{side} pixels at {left},{top}");
            assert_finds(
                &model,
                size,
                &objects,
                tiling(TileSize::Pixels(200)),
                0.75,
                &case,
            );
        }
    }
}

#[test]
fn long_neighbours_that_only_tiles_can_see_are_stitched_and_stay_apart() {
    let size = Rect::of_size(3000, 260);
    let blurry = Scripted {
        blurs_below: 700,
        ..Scripted::new(20)
    };
    let blind = Scripted {
        min_cells: 300,
        ..Scripted::new(20)
    };
    for (name, model) in [("blurry", blurry), ("blind", blind)] {
        for left in (100..250).step_by(37) {
            // Two lie side by side, and the third touches the end of the first.
            let objects = [[0, 40, 520, 80], [0, 80, 520, 120], [520, 40, 1000, 80]];
            let objects =
                objects.map(|[x0, y0, x1, y1]| block(size, [left + x0, y0, left + x1, y1]));
            assert_finds(
                &model,
                size,
                &objects,
                tiling(TileSize::Pixels(200)),
                0.9,
                &format!("{name} at {left}"),
            );
        }
    }
}

#[test]
fn the_arms_of_an_object_are_one_and_what_lies_between_them_is_another() {
    let size = Rect::of_size(900, 400);
    for left in (10..160).step_by(29) {
        let bars = [[0, 20, 600, 50], [0, 110, 600, 140], [570, 20, 600, 140]];
        let bars = bars.map(|[x0, y0, x1, y1]| block(size, [left + x0, y0, left + x1, y1]));
        let objects = [
            Mask::union(size, &bars),
            block(size, [left + 200, 60, left + 290, 100]),
        ];
        let found = segment(
            &Scripted::new(20),
            &draw(size, &objects),
            tiling(TileSize::Pixels(200)),
        );
        let masks: Vec<_> = found
            .instances()
            .iter()
            .map(|it| it.mask().clone())
            .collect();
        assert_same(&masks, &objects, 0.85, &format!("at {left}"));
    }
}

#[test]
fn a_large_object_survives_with_small_ones_in_front_of_it() {
    let size = Rect::of_size(1200, 900);
    let small = [[300, 300], [640, 410], [800, 560]]
        .map(|[x, y]| ellipse(size, Rect::new([x, y, x + 16, y + 16])));
    let objects = [&[ellipse(size, Rect::new([90, 70, 1100, 830]))], &small[..]].concat();
    for needs_whole_objects in [false, true] {
        let model = Scripted {
            needs_whole_objects,
            ..Scripted::new(20)
        };
        assert_finds(
            &model,
            size,
            &objects,
            tiling(TileSize::Pixels(200)),
            0.75,
            &format!("{needs_whole_objects}"),
        );
    }
}

#[test]
#[ignore = "slow; make verify runs it"]
fn objects_of_all_sizes_are_found_once_in_seeded_scenes() {
    let holds = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = Rect::of_size(random.u32(400..1100), random.u32(400..1100));
        let mut places: Vec<Rect> = Vec::new();
        for turn in 0..200 {
            let longest = [390, 150, 60][turn.min(20) / 10];
            let [width, height] = [(); 2].map(|()| random.u32(32..longest));
            let (left, top) = (
                random.u32(..=size.width() - width),
                random.u32(..=size.height() - height),
            );
            let place = Rect::new([left, top, left + width, top + height]);
            if places.iter().all(|other| !other.meets(place)) {
                places.push(place);
            }
        }
        let shape = |&place: &Rect| [ellipse, Mask::filled][random.usize(..2)](size, place);
        let objects: Vec<_> = places.iter().map(shape).collect();
        let tile = [TileSize::Auto, TileSize::Pixels(random.u32(100..400))][random.usize(..2)];
        let tiling = Tiling::new(tile, 0.05 + 0.45 * random.f32()).unwrap();
        let model = Scripted::new(random.usize(10..40));
        assert_finds(
            &model,
            size,
            &objects,
            tiling,
            0.6,
            &format!("seed {seed}, {tiling:?}"),
        );
    };
    let failed = (0..200).filter(|&seed| std::panic::catch_unwind(|| holds(seed)).is_err());
    assert_eq!(failed.count(), 0);
}

#[test]
fn devices_share_the_tiles_and_change_no_result() {
    let size = Rect::of_size(700, 700);
    let image = draw(size, &crowd(size, [14, 14], 3));
    let [one, other] = [Scripted::new(12), Scripted::new(12)];
    let shared = segment_with(&[&one, &other], &image, &[THING.into()], Tiling::default())
        .unwrap()
        .remove(0);
    let passes = [&one, &other].map(|model| model.passes.load(Ordering::Relaxed));
    // The whole image runs to find that it is crowded, and again with the tiles.
    assert!(
        passes[0] > 2 && passes[1] > 0 && passes[0] + passes[1] == shared.tiles() + 2,
        "{passes:?}"
    );
    assert_eq!(
        shared.instances(),
        segment(&one, &image, Tiling::default()).instances()
    );
}

#[test]
fn the_threshold_and_the_count_only_cut_the_merged_result() {
    let size = Rect::of_size(640, 480);
    let image = draw(size, &crowd(size, [8, 6], 0));
    let prompts = [
        THING.into(),
        Prompt::new(THING).threshold(0.9).max_instances(5),
    ];
    let results = segment_with(&[&Scripted::new(10)], &image, &prompts, Tiling::default()).unwrap();
    let above = results[0]
        .instances()
        .iter()
        .filter(|it| it.score() > 0.9)
        .count();
    assert_eq!(results[1].instances(), &results[0].instances()[..5]);
    assert_eq!(results[1].omitted(), above - 5);
}

#[test]
fn what_tiles_cannot_resolve_is_reported() {
    let size = Rect::of_size(120, 120);
    let image = draw(size, &crowd(size, [12, 12], 0));
    let model = Scripted::new(4);
    let found = segment(&model, &image, Tiling::default());
    assert!(found.is_saturated() && found.tiles() == 20 && found.instances().len() > 4);
    let whole = segment(&model, &image, tiling(TileSize::Off));
    assert!(whole.is_saturated() && whole.tiles() == 0 && whole.instances().len() == 4);

    let example = [Prompt::new(THING).like([0.0, 0.0, 10.0, 10.0])];
    let found = segment_with(&[&model], &image, &example, Tiling::default()).unwrap();
    assert!(found[0].is_saturated() && found[0].tiles() == 0);
    assert_refused(
        segment_with(&[&model], &image, &example, tiling(TileSize::Pixels(64))),
        &["example boxes"],
    );
}

#[test]
fn a_request_can_be_stopped_between_tiles() {
    let size = Rect::of_size(2000, 2000);
    let image = draw(size, &[]);
    let model = Scripted::new(4);
    let pool = ModelPool::new([model.load()]);
    let prepared = pool.preparer().prepare(&image).unwrap();
    let mut tiler = pool
        .tiler(&image, &prepared, tiling(TileSize::Pixels(100)))
        .watched(|progress| match progress {
            Some(progress) if progress.done == 3 => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
    assert_refused(tiler.segment(&[THING.into()], Stages::Skip), &["stopped"]);
    assert!(model.passes.load(Ordering::Relaxed) <= 5);
}

#[test]
fn an_ordinary_image_takes_one_pass_at_any_threshold() {
    let mut model = Segmenter::load("mini", &crate::cpu()).unwrap();
    let prompt = Prompt::new("car").threshold(0.0);
    let found = model.segment(&crate::scene(), &prompt).unwrap();
    assert_eq!(
        (found.instances().len(), found.tiles(), found.is_saturated()),
        (40, 0, false)
    );
    for size in [TileSize::Off, TileSize::Pixels(640)] {
        model.set_tiling(tiling(size));
        assert_eq!(
            model.segment(&crate::scene(), &prompt).unwrap().instances(),
            found.instances()
        );
    }
    model.set_tiling(tiling(TileSize::Pixels(480)));
    assert_eq!(model.segment(&crate::scene(), "car").unwrap().tiles(), 2);
}

/// A folder with an image of 4 objects, one of 48, and one that is too dense for 10 queries.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, [width, height], cells) in [
        ("calm", [640, 480], [2, 2]),
        ("crowded", [640, 480], [8, 6]),
        ("dense", [120, 120], [15, 15]),
    ] {
        let size = Rect::of_size(width, height);
        let file = draw(size, &crowd(size, cells, 0)).encode("png").unwrap();
        std::fs::write(folder.path().join(format!("{name}.png")), file).unwrap();
    }
    folder
}

#[test]
fn label_exports_no_image_in_which_objects_are_missing() {
    let folder = folder();
    let model = Scripted::new(10);
    for images_run in [2, 0] {
        let summary = label(folder.path(), &model, None, usize::MAX);
        assert_eq!(
            (summary.images_run, summary.classes[0].instances),
            (images_run, 4 + 48)
        );
        assert!(
            summary.skipped[0].file == "dense.png" && summary.skipped[0].error.contains("queries")
        );
        let coco: serde_json::Value = read_json(&folder.path().join("out/annotations.json"));
        assert_eq!(coco["images"].as_array().unwrap().len(), 2);
    }
    let off = label(folder.path(), &model, Some(TileSize::Off), usize::MAX);
    assert_eq!((off.images, off.images_run, off.skipped.len()), (1, 0, 2));
    let best = label(folder.path(), &model, None, 5);
    assert_eq!(
        (best.images, best.tiles, best.classes[0].instances),
        (3, 0, 4 + 5 + 5)
    );
}

#[test]
fn of_a_journal_without_tiling_only_the_crowded_images_run_again() {
    let folder = folder();
    let model = Scripted::new(10);
    label(folder.path(), &model, Some(TileSize::Off), usize::MAX);
    let path = folder.path().join("out/.lensing/journal.jsonl");
    let mut journal = std::fs::read_to_string(&path).unwrap();
    let tiling = r#""tiling":{"tile":"off","tile_overlap":0.25}"#;
    for new in [
        &format!("{{{tiling}}}\n"),
        &format!("{tiling},"),
        r#""tiles":0,"#,
        r#","saturated":true"#,
    ] {
        assert!(journal.contains(new), "{new}");
        journal = journal.replace(new, "");
    }
    std::fs::write(&path, journal).unwrap();
    let summary = label(folder.path(), &model, None, usize::MAX);
    assert_eq!(
        (
            summary.images,
            summary.images_run,
            summary.classes[0].instances
        ),
        (2, 1, 4 + 48)
    );
}
