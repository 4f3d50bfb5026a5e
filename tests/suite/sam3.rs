//! SAM 3 against Meta's code, on each device and in each precision. The ignored tests are those of `make verify`.

use lensing::graph::Stages;
use lensing::model::{Model, Pending, SegmentByPhrase};
use lensing::{AnyModel, Image, Prompt};
use lensing_model_sam3::{Parts, Sam3};
use lensing_tests::answers::assert_agrees;
use lensing_tests::data;
use lensing_tests::rows::{self, ALL_SCENES, Row};
use lensing_tests::stages::{Golden, Limits};

macro_rules! row {
    ($name:ident, $row:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn mini_has_the_stages_of_upstream() {
                let mut model = load(Parts::mini(), &$row);
                assert_stages_and_masks(&mut model, "sam3/mini/stages.safetensors", &$row.mini);
            }

            #[test]
            fn mini_has_the_stages_of_upstream_with_examples() {
                let golden = Golden::open(&data("sam3/mini/example-stages.safetensors"));
                golden.assert_reproduced_by(&mut $row.load("mini"), &$row.mini);
            }

            #[test]
            fn mini_finds_the_instances_of_upstream() {
                assert_agrees(&mut $row.load("mini"), $row.quick_scenes, &$row.agreement);
            }

            #[test]
            fn no_bit_depends_on_stages_or_on_earlier_prompts() {
                assert_repeatable(&$row);
            }

            #[test]
            fn no_bit_depends_on_the_other_phrases() {
                assert_independent(&$row);
            }

            #[test]
            #[ignore = "takes minutes on the emulator"]
            fn mini_finds_the_instances_of_upstream_in_every_scene() {
                assert_agrees(&mut $row.load("mini"), ALL_SCENES, &$row.agreement);
            }

            #[test]
            #[ignore = "takes minutes and gigabytes"]
            fn the_full_size_has_the_stages_of_upstream() {
                let mut model = load(Parts::synthetic(), &$row);
                assert_stages_and_masks(&mut model, "sam3/full/stages.safetensors", &$row.full);
            }
        }
    };
}

row!(cpu, rows::CPU);
row!(exact, rows::EXACT);
row!(fast, rows::FAST);

fn load(parts: lensing_model_sam3::Result<Parts>, row: &Row) -> Sam3 {
    Sam3::new(parts.unwrap(), row.device().backend()).unwrap()
}

/// Users' masks come from other ops than the stage `mask_logits`, and from a capture that keeps no stages.
fn assert_stages_and_masks(model: &mut Sam3, golden: &str, limits: &Limits) {
    let golden = Golden::open(&data(golden));
    let (image, prompt) = golden.request();
    let image = model.preparer().prepare(&image).unwrap();
    let found = model
        .segment_all(&image, std::slice::from_ref(&prompt), Stages::Keep)
        .unwrap()
        .remove(0)
        .finish();
    golden.assert_near(found.stages(), limits);

    let (name, stage) = found
        .stages()
        .iter()
        .find(|stage| stage.0 == "mask_logits")
        .unwrap();
    let queries: Vec<_> = (0..stage.shape().cols as u32).collect();
    let logits = model.mask_logits(&image, &prompt, &queries).unwrap();
    let error = golden.error(name, &logits);
    println!("users' masks     {error:9.2e} of {}", limits.of(name));
    assert!(error <= limits.of(name));
}

fn assert_repeatable(row: &Row) {
    let mut model = row.load("mini");
    let image = crate::scene();
    let first = model.segment(&image, "car").unwrap();
    assert!(!first.instances().is_empty() && first.stages().is_empty());

    let other = Image::open(data("sam3/scenes/scene-3.png")).unwrap();
    let elsewhere = model
        .segment(&other, Prompt::new("car").unlike([10.0, 10.0, 90.0, 90.0]))
        .unwrap();
    assert_ne!(elsewhere.instances(), first.instances());

    let with_stages = model.segment_with_stages(&image, "car").unwrap();
    assert_eq!(
        (with_stages.presence(), with_stages.instances()),
        (first.presence(), first.instances())
    );

    // More instances than the first run had, so their masks come from a larger capture.
    let all = model
        .segment(&image, Prompt::new("car").threshold(0.0))
        .unwrap();
    assert_eq!(all.instances().len(), 40);
    assert_eq!(
        &all.instances()[..first.instances().len()],
        first.instances()
    );
}

/// Eight phrases fill a batch. The next is too long for one, and the last two, of which one has a box, go together.
fn assert_independent(row: &Row) {
    let mut model = AnyModel::from(row.load("mini"));
    let finds_nothing = |phrase: &str| Prompt::new(phrase).threshold(1.0);
    let mut prompts = [
        "car", "tree", "red car", "sign", "tree", "person", "car", "person",
    ]
    .map(finds_nothing)
    .to_vec();
    prompts[5] = Prompt::new("person");
    prompts.extend([
        finds_nothing(&"red car ".repeat(20)),
        finds_nothing("tree"),
        Prompt::new("car").unlike([10.0, 10.0, 90.0, 90.0]),
    ]);
    let image = model.prepare(&crate::scene()).unwrap();
    let mut answer = |prompts: &[Prompt]| -> Vec<_> {
        let segmenter = model.phrase_segmenter().unwrap();
        let answers = segmenter.segment_all(&image, prompts, Stages::Skip);
        answers.unwrap().into_iter().map(Pending::finish).collect()
    };
    let together = answer(&prompts);
    let phrases = together.iter().map(|found| found.phrase());
    assert!(phrases.eq(prompts.iter().map(|prompt| &prompt.phrase)));
    for place in [5, 10] {
        let alone = answer(&prompts[place..=place]).remove(0);
        assert!(!alone.instances().is_empty());
        assert_eq!(alone.presence(), together[place].presence());
        assert_eq!(alone.instances(), together[place].instances());
    }
    for (place, twin) in [(0, 6), (1, 4), (1, 9), (5, 7)] {
        assert_eq!(together[place].presence(), together[twin].presence());
    }
}
