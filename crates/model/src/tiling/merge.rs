//! One phrase's objects, from what every image tile and the whole image found of it.
//!
//! The tiles that were not split cover the image and see it best, so they are stitched first. Then each coarser level,
//! up to the whole image, adds what they missed and completes what they saw only in part.

use std::collections::BTreeMap;

use lensing_media::{Mask, Rect};

use super::layout::meeting_pairs;
use super::object::Object;
use super::stitch::{stitch, strength};

/// A piece counts towards an object if it has this share of the object's score. So tiles are asked for all that
/// scores above this share of the model's default threshold, and the objects do not depend on the user's.
pub const FLOOR_SHARE: f32 = 0.2;
/// An object under this share of its tile's width or height has few logits there, so its outline is rough.
const ROUGH_BELOW: u32 = 16;
/// The share of an object that smaller tiles must have, to replace an outline that is not rough.
const NEARLY_ALL: f64 = 0.8;

/// What one tile, or the whole image, shows of one phrase.
pub struct View {
    /// The tile without its margins.
    pub rect: Rect,
    /// The whole image has 0.
    pub depth: usize,
    /// Whether smaller tiles cover it.
    pub is_split: bool,
    pub is_saturated: bool,
    pub pieces: Vec<Object>,
}

/// Each object once, best first. The order of `views` makes no difference.
pub fn merge(image: Rect, mut views: Vec<View>) -> Vec<Object> {
    views.sort_by_key(|view| (view.depth, view.rect));
    drop_slivers(image, &mut views);
    let is_judge = |view: &&View| !view.is_split && !view.is_saturated;
    let judges: Vec<_> = views
        .iter()
        .filter(is_judge)
        .map(|view| view.rect)
        .collect();
    let mut levels = BTreeMap::<usize, Vec<Object>>::new();
    for view in views {
        let level = if view.is_split {
            view.depth
        } else {
            usize::MAX
        };
        levels.entry(level).or_default().extend(view.pieces);
    }
    let mut levels = levels
        .into_values()
        .rev()
        .map(|pieces| stitch(image, pieces));
    let mut objects = levels.next().unwrap_or_default();
    for coarse in levels {
        objects = reconcile(image, objects, coarse, &judges);
    }
    let mut objects = without_leftovers(image, objects);
    objects.sort_by(|a, b| b.score.total_cmp(&a.score));
    objects
}

/// Drops each piece that a seam cuts, if a tile that is no larger shows all of it and what lies beyond. A model easily
/// takes a sliver of one thing for another. If that tile has the object too, the sliver vouches for it with its score.
fn drop_slivers(image: Rect, views: &mut [View]) {
    // What lies wholly in a margin is another tile's.
    for View { rect, pieces, .. } in &mut *views {
        pieces.retain(|piece| piece.shape.area_within(*rect) > 0);
    }
    for [a, b] in meeting_pairs(image, views.iter().map(|view| view.rect)) {
        for places in [[a, b], [b, a]] {
            let [own, other] = views.get_disjoint_mut(places).expect("a pair is two views");
            if other.is_saturated || other.depth < own.depth {
                continue;
            }
            let is_sliver =
                |piece: &mut Object| piece.is_cut() && other.rect.contains(piece.shape.bounds());
            for sliver in own.pieces.extract_if(.., is_sliver) {
                let alike = other.pieces.iter_mut().filter(|piece| {
                    piece.score > FLOOR_SHARE * sliver.score
                        && piece.shape.bounds().meets(sliver.shape.bounds())
                });
                let strengths = alike.filter_map(|piece| Some((strength(&sliver, piece)?, piece)));
                if let Some((_, twin)) = strengths.max_by(|(a, _), (b, _)| a.total_cmp(b)) {
                    twin.score = twin.score.max(sliver.score);
                }
            }
        }
    }
}

/// Adds to the `fine` objects what the `coarse` ones, from larger tiles, know besides. `judges` are the smallest tiles
/// that had queries to spare.
fn reconcile(
    image: Rect,
    mut fine: Vec<Object>,
    coarse: Vec<Object>,
    judges: &[Rect],
) -> Vec<Object> {
    let mut near = vec![Vec::new(); coarse.len()];
    let bounds = fine
        .iter()
        .chain(&coarse)
        .map(|object| object.shape.bounds());
    for [a, b] in meeting_pairs(image, bounds) {
        if a < fine.len() && b >= fine.len() {
            near[b - fine.len()].push(a);
        }
    }
    let mut coarse: Vec<_> = coarse.into_iter().zip(near).collect();
    coarse.sort_by(|(a, _), (b, _)| b.score.total_cmp(&a.score));
    let mut is_confirmed = vec![false; fine.len()];
    coarse.retain(|(object, near)| {
        let twin = near
            .iter()
            .filter(|&&place| is_seen_better_as(object, &fine[place]))
            .max_by_key(|&&place| object.shape.shared_area(&fine[place].shape));
        if let Some(&place) = twin
            && object.shape.iou(&fine[place].shape) > 0.5
        {
            fine[place].score = fine[place].score.max(object.score);
            is_confirmed[place] = true;
        }
        let near = near.iter().map(|&place| &fine[place]);
        twin.is_none() && !is_group(image, object, near.clone()) && !is_mirage(object, near, judges)
    });

    let mut fine: Vec<_> = fine.into_iter().map(Some).collect();
    let mut added = Vec::new();
    for (mut object, near) in coarse {
        let mut parts: Vec<_> = near
            .into_iter()
            .filter(|&place| !is_confirmed[place])
            .filter_map(|place| fine[place].take_if(|part| is_part_of(part, &object)))
            .collect();
        object.score = parts
            .iter()
            .map(|part| part.score)
            .fold(object.score, f32::max);
        // An outline from one view has no seams, so the parts add only what that view lacks.
        parts.retain(|part| object.goes_on_in(part) || part.reaches_beyond(&object));
        parts.push(object);
        added.push(Object::joined(image, parts));
    }
    fine.into_iter().flatten().chain(added).collect()
}

/// Whether `coarse` counts where it differs from `fine`. It must be as sure, and its tile able to make `fine` out. A
/// model that sees an object from too near takes its parts for objects.
fn overrules(coarse: &Object, fine: &Object) -> bool {
    !fine.is_credible_beside(coarse.score)
        || (!is_rough_in(fine, coarse) && coarse.score > 0.9 * fine.score)
}

/// Whether `fine` is all of `coarse`, from nearer by.
fn is_seen_better_as(coarse: &Object, fine: &Object) -> bool {
    if !fine.is_credible_beside(coarse.score) {
        return false;
    }
    let shared = coarse.shared_area(fine);
    if is_rough_in(coarse, coarse) && !fine.is_cut() {
        return shared > 0.25 * coarse.area().min(fine.area());
    }
    let needed = if overrules(coarse, fine) {
        NEARLY_ALL
    } else {
        0.5
    };
    shared > needed * coarse.area()
        && !(coarse.reaches_beyond(fine) && coarse.is_credible_beside(fine.score))
}

/// Whether `coarse` is several neighbours that have run together, and that the smaller tiles tell apart.
fn is_group<'a>(image: Rect, coarse: &Object, near: impl Iterator<Item = &'a Object>) -> bool {
    let members: Vec<_> = near
        .filter(|fine| fine.is_credible_beside(coarse.score) && lies_in(fine, coarse))
        .collect();
    let share_of = |counts: &dyn Fn(&Object) -> bool| {
        let shapes = members
            .iter()
            .filter(|fine| counts(fine))
            .map(|fine| &fine.shape);
        Mask::union(image, shapes).shared_area(&coarse.shape) as f64 / coarse.area()
    };
    // A box around neighbours is seldom full of them.
    let is_decisive = |fine: &Object| !coarse.shape_is_mask || !overrules(coarse, fine);
    members.len() > 1
        && (share_of(&|fine| !fine.is_cut()) > NEARLY_ALL
            || share_of(&|fine| !fine.is_cut() && is_decisive(fine)) > 0.5)
}

/// Whether `coarse` is barely visible in its own tile, and a smaller one shows most of it but has nothing like it.
fn is_mirage<'a>(
    coarse: &Object,
    mut near: impl Iterator<Item = &'a Object>,
    judges: &[Rect],
) -> bool {
    let shows_most = |&judge: &Rect| {
        judge.meets(coarse.shape.bounds())
            && coarse.shape.area_within(judge) as f64 > 0.67 * coarse.area()
    };
    is_rough_in(coarse, coarse)
        && !near.any(|fine| is_part_of(fine, coarse))
        && judges.iter().any(shows_most)
}

/// Whether `object` is so small that the tile of `coarse` gives it only a rough outline.
fn is_rough_in(object: &Object, coarse: &Object) -> bool {
    let (bounds, view) = (object.box_rect(), coarse.views[0]);
    bounds.width() < view.width() / ROUGH_BELOW || bounds.height() < view.height() / ROUGH_BELOW
}

/// Whether `fine` is a fragment of `coarse`. The masks of two objects do not lie in each other, but their boxes may.
fn is_part_of(fine: &Object, coarse: &Object) -> bool {
    let cannot_be_another =
        || coarse.shape_is_mask || fine.shared_area(coarse) > 0.5 * coarse.area_seen_by(fine);
    coarse.is_credible_beside(fine.score)
        && lies_in(fine, coarse)
        && (fine.is_cut() || overrules(coarse, fine) && cannot_be_another())
}

/// Whether most of `fine` is within `coarse`, as far as the tiles of that reach.
fn lies_in(fine: &Object, coarse: &Object) -> bool {
    fine.shared_area(coarse) > 0.5 * fine.area_seen_by(coarse)
}

/// Whether `object` lies within `larger`, or on its rim, where the outlines from two tiles differ.
fn is_rest_of(object: &Object, larger: &Object) -> bool {
    let is_near = larger.surroundings().contains(object.shape.bounds());
    object.shared_area(larger) > object.area() * if is_near { 0.25 } else { 0.7 }
}

/// Drops each object that is still cut and is the rest of a larger one, which gets its score.
fn without_leftovers(image: Rect, mut objects: Vec<Object>) -> Vec<Object> {
    objects.sort_by_cached_key(|object| std::cmp::Reverse(object.shape.area()));
    let mut is_leftover = vec![false; objects.len()];
    for places in meeting_pairs(image, objects.iter().map(|object| object.shape.bounds())) {
        let [larger, object] = objects
            .get_disjoint_mut(places)
            .expect("a pair is two objects");
        if object.is_cut() && larger.is_credible_beside(object.score) && is_rest_of(object, larger)
        {
            larger.score = larger.score.max(object.score);
            is_leftover[places[1]] = true;
        }
    }
    let verdicts = objects.into_iter().zip(is_leftover);
    verdicts
        .filter_map(|(object, is_leftover)| (!is_leftover).then_some(object))
        .collect()
}
