//! Joins what neighbouring image tiles found.
//!
//! Two tiles both show their overlap. So two pieces are of one object if they have the same pixels there, however
//! little of each that is. Neighbours that touch have different pixels there, and stay apart.

use std::collections::HashSet;

use lensing_media::Rect;

use super::layout::meeting_pairs;
use super::object::{Object, is_credible};

/// Two pieces are of one object if, within their tiles' overlap, the IoUs of their masks and of their boxes average more.
const SAME_ACROSS_TILES: f64 = 0.5;
/// The IoU above which one tile has found an object twice.
const SAME_IN_A_TILE: f64 = 0.8;
/// A piece that is cut may be one arm of an object. It is so if this share of it, within the overlap, is the other's.
const ARM: f64 = 0.7;

/// Evidence that the pieces at two places are of one object.
struct Link {
    pieces: [usize; 2],
    /// The lower of their scores.
    score: f32,
    strength: f64,
}

/// The objects of which `pieces` are parts. Each piece is from one tile.
pub fn stitch(image: Rect, pieces: Vec<Object>) -> Vec<Object> {
    let pairs = meeting_pairs(image, pieces.iter().map(|piece| piece.shape.bounds()));
    let link = |[a, b]: [usize; 2]| {
        Some(Link {
            pieces: [a, b],
            score: pieces[a].score.min(pieces[b].score),
            strength: strength(&pieces[a], &pieces[b])?,
        })
    };
    let mut links: Vec<_> = pairs.into_iter().filter_map(link).collect();
    links.sort_by(|a, b| b.strength.total_cmp(&a.strength));
    let groups = group(&pieces, &links);
    let mut pieces: Vec<_> = pieces.into_iter().map(Some).collect();
    let object = |group: Vec<usize>| {
        let members = group.into_iter().filter_map(|place| pieces[place].take());
        assemble(image, members.collect())
    };
    groups
        .into_iter()
        .filter(|group| !group.is_empty())
        .map(object)
        .collect()
}

/// How strong the evidence is that two pieces are of one object, if there is any.
pub fn strength(a: &Object, b: &Object) -> Option<f64> {
    Some(likeness(a, b)? * f64::from(a.score.min(b.score)))
}

/// How well two pieces agree, from 0 to 1, if they may be of one object.
fn likeness(a: &Object, b: &Object) -> Option<f64> {
    if a.views == b.views {
        return Some(a.shape.iou(&b.shape)).filter(|&iou| iou > SAME_IN_A_TILE);
    }
    let overlap = a.views[0].intersection(b.views[0]);
    let [seen_a, seen_b] = [a, b].map(|piece| piece.shape.within(overlap));
    let [box_a, box_b] = [a, b].map(|piece| piece.box_rect().intersection(overlap));
    let in_both = box_a.intersection(box_b).area();
    let box_iou = in_both as f64 / (box_a.area() + box_b.area() - in_both).max(1) as f64;
    let likeness = seen_a.iou(&seen_b).midpoint(box_iou);
    if likeness > SAME_ACROSS_TILES {
        return Some(likeness);
    }
    let shared = seen_a.shared_area(&seen_b) as f64;
    let is_arm = |arm: &Object, area: u64, body| arm.goes_on_in(body) && shared > ARM * area as f64;
    (is_arm(a, seen_a.area(), b) || is_arm(b, seen_b.area(), a)).then_some(likeness)
}

/// Follows `links` in turn, but for those that would join what the model has told apart. Some groups end empty.
fn group(pieces: &[Object], links: &[Link]) -> Vec<Vec<usize>> {
    let linked: HashSet<_> = links.iter().map(|link| link.pieces).collect();
    let mut groups: Vec<_> = (0..pieces.len()).map(|place| vec![place]).collect();
    let mut group_of: Vec<_> = (0..pieces.len()).collect();
    for link in links {
        let [one, other] = link.pieces.map(|place| group_of[place]);
        let are_apart = |a: usize, b: usize| {
            are_told_apart(&pieces[a], &pieces[b], link.score)
                && !linked.contains(&[a.min(b), a.max(b)])
        };
        if one == other
            || groups[one]
                .iter()
                .any(|&a| groups[other].iter().any(|&b| are_apart(a, b)))
        {
            continue;
        }
        let moved = std::mem::take(&mut groups[other]);
        for &place in &moved {
            group_of[place] = one;
        }
        groups[one].extend(moved);
    }
    groups
}

/// Whether two pieces that have no link stay two objects, though a link with `score` would join them through others.
fn are_told_apart(a: &Object, b: &Object, score: f32) -> bool {
    if a.views != b.views {
        return !a.is_cut() && !b.is_cut();
    }
    // One tile may show two arms of an object that meet beyond its seam. Arms that touched would be one piece.
    let Rect {
        left,
        top,
        right,
        bottom,
    } = a.shape.bounds();
    let surroundings = Rect::new([
        left.saturating_sub(2),
        top.saturating_sub(2),
        right + 2,
        bottom + 2,
    ]);
    let may_be_arms = a.is_cut() && b.is_cut() && !surroundings.meets(b.shape.bounds());
    !(may_be_arms && is_credible(score, a.score.min(b.score)))
}

/// The best whole piece among `members`, or else the best, with those that show more of the object.
fn assemble(image: Rect, mut members: Vec<Object>) -> Object {
    members.sort_by(|a, b| b.score.total_cmp(&a.score));
    let score = members[0].score;
    let is_whole = |piece: &Object| !piece.is_cut() && piece.is_credible_beside(score);
    let lead = members.remove(members.iter().position(is_whole).unwrap_or(0));
    let mut parts: Vec<_> = members
        .extract_if(.., |piece| {
            piece.is_credible_beside(score) && piece.reaches_beyond(&lead)
        })
        .collect();
    parts.push(lead);
    let mut object = Object::joined(image, parts);
    while let Some(next) = members.iter().position(|piece| object.goes_on_in(piece)) {
        object = Object::joined(image, vec![object, members.remove(next)]);
    }
    Object { score, ..object }
}
