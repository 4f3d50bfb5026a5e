//! The trackers' networks: SAM 3's at a small size against Meta's code, and SAM 2.1's real weights against transformers.

use lensing::graph::Stages;
use lensing::track::{ObjectPrompt, Targets};
use lensing::{Clicks, Image, Tracker};
use lensing_tests::rows::{self, Row};
use lensing_tests::stages::{Golden, Limits};
use lensing_tests::{data, read_json};

use super::{Line, RED_CAR, click, street};
use crate::clicks::sam3::with_tracker;

/// Follows the red car through so many `frames`, of which the golden has 0, 1, 2, 8, 17 and 23.
fn assert_small(row: &Row, frames: usize, limits: &Limits) {
    let folder = with_tracker(|_| true);
    let mut model = Tracker::load(folder.path(), &row.device()).unwrap();
    let mut video = model.begin(&Targets::clicked()).unwrap();
    let golden = Golden::open(&data("track/small.safetensors"));
    for frame in 0..frames {
        let prompts = Vec::from_iter((frame == 0).then(|| click(1, RED_CAR)));
        let step = video
            .advance(&street(frame), &prompts, Stages::Keep)
            .unwrap();
        if [0, 1, 2, 8, 17, 23].contains(&frame) {
            golden.assert_part_near(&format!("f{frame}."), &step.finish().stages, limits);
        }
    }
}

const SMALL_IN_EXACT: Limits = Limits {
    any: 0.05,
    except: &[("conditioned", 0.08), ("memory", 0.11)],
};
const SMALL_IN_FAST: Limits = Limits {
    any: 0.14,
    except: &[("memory", 0.2)],
};

#[test]
fn a_small_sam3_has_the_stages_of_metas_code() {
    assert_small(
        &rows::CPU,
        24,
        &Limits {
            any: 2e-3,
            except: &[],
        },
    );
    assert_small(&rows::EXACT, 2, &SMALL_IN_EXACT);
    assert_small(&rows::FAST, 2, &SMALL_IN_FAST);
}

#[test]
#[ignore = "takes a minute"]
fn a_small_sam3_has_them_with_a_full_bank_on_the_device() {
    assert_small(&rows::EXACT, 24, &SMALL_IN_EXACT);
    assert_small(&rows::FAST, 24, &SMALL_IN_FAST);
}

/// Two objects that start on different frames, of which one passes behind a cat.
fn assert_collage(row: &Row, frames: usize, [mean_iou, least_iou, score_gap]: [f64; 3]) {
    let face = ObjectPrompt {
        id: 1,
        clicks: Clicks::new()
            .within([10.0, 30.0, 78.0, 110.0])
            .at([44.0, 72.0]),
    };
    let prompts = [face, click(7, [276.0, 204.0])];
    let lines: Vec<Line> = read_json(&data("track/collage/tracks.json"));
    let mut model = Tracker::load(Tracker::DEFAULT_MODEL, &row.device()).unwrap();
    let mut targets = Targets::clicked();
    targets.frames = Some(lines.len());
    let mut video = model.begin(&targets).unwrap();
    let (mut ious, mut gaps) = (Vec::new(), Vec::new());
    for (frame, line) in lines.iter().enumerate().take(frames) {
        let image = Image::open(data(&format!("track/collage/{frame:02}.png"))).unwrap();
        let found = video
            .step(&image, prompts.get(frame..=frame).unwrap_or_default())
            .unwrap()
            .objects;
        assert_eq!(found.len(), line.objects.len(), "on frame {frame}");
        for (got, wanted) in found.iter().zip(&line.objects) {
            let iou = got.mask.iou(&wanted.mask());
            println!(
                "frame {frame}: IoU {iou:.4}, score {:.4} for {:.4}",
                got.score, wanted.score
            );
            assert!(got.id == wanted.id && (wanted.score < 0.8 || iou >= least_iou));
            ious.push(iou);
            gaps.push(f64::from((got.score - wanted.score).abs()));
        }
    }
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    assert!(mean(&ious) >= mean_iou && mean(&gaps) <= score_gap);
}

const COLLAGE_ON_THE_CPU: [f64; 3] = [0.9995, 0.997, 0.0001];

#[test]
fn sam21_starts_a_clip_as_transformers_does() {
    assert_collage(&rows::CPU, 2, COLLAGE_ON_THE_CPU);
}

#[test]
#[ignore = "takes ten minutes"]
fn sam21_follows_a_clip_as_transformers_does() {
    assert_collage(&rows::CPU, 10, COLLAGE_ON_THE_CPU);
    assert_collage(&rows::EXACT, 10, [0.98, 0.9, 0.006]);
    assert_collage(&rows::FAST, 10, [0.97, 0.85, 0.012]);
}
