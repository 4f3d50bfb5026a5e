//! Where image tiles lie.

use std::ops::Range;

use lensing_media::Rect;

/// Neighbours share at least this many pixels, so that each sees past the other's margin.
const MIN_OVERLAP: u32 = 8;
/// A tile whose longer side is below this is not split.
const MIN_SPLIT_SIDE: u32 = 64;
/// A mask may stop short of the seam that cuts its object, by about one of its logits. This share of a tile's side
/// allows for that, and is under a third of the least overlap.
const MARGIN: f32 = 0.015;
const MIN_MARGIN: u32 = 2;

/// Squares of `side` that cover `image`. They are spread evenly, so that the last is no sliver.
pub fn grid(image: Rect, side: u32, overlap: f32) -> Vec<Rect> {
    let along = |length: u32| spread(length, count_along(length, side, overlap), side.min(length));
    cross(image, &along(image.width()), &along(image.height()))
}

/// The length of [`grid`].
pub fn count(image: Rect, side: u32, overlap: f32) -> usize {
    let along = |length| count_along(length, side, overlap) as usize;
    along(image.width()) * along(image.height())
}

/// Four tiles that cover `tile`: in a row if it is long, and else two by two. None if it is too small.
pub fn quarters(tile: Rect, overlap: f32) -> Vec<Rect> {
    let (width, height) = (tile.width(), tile.height());
    let [columns, rows] = match () {
        () if width.max(height) < MIN_SPLIT_SIDE => return Vec::new(),
        () if width >= 2 * height => [4, 1],
        () if height >= 2 * width => [1, 4],
        () => [2, 2],
    };
    let along = |length: u32, count: u32| {
        let seams = count - 1;
        let side = length as f32 / (count as f32 - seams as f32 * overlap);
        let side = (length + seams * shared_pixels(side as u32, overlap)).div_ceil(count);
        spread(length, count, side)
    };
    cross(tile, &along(width, columns), &along(height, rows))
}

/// `tile` without a margin along each seam, which is an edge that it does not share with `image`.
pub fn without_margins(tile: Rect, image: Rect) -> Rect {
    let margin = |edge: u32, border: u32, side: u32| {
        u32::from(edge != border) * MIN_MARGIN.max((side as f32 * MARGIN) as u32)
    };
    Rect {
        left: tile.left + margin(tile.left, image.left, tile.width()),
        top: tile.top + margin(tile.top, image.top, tile.height()),
        right: tile.right - margin(tile.right, image.right, tile.width()),
        bottom: tile.bottom - margin(tile.bottom, image.bottom, tile.height()),
    }
}

/// The places of each two of `rects` that meet, found by a sweep along the longer side of `image`.
pub fn meeting_pairs(image: Rect, rects: impl IntoIterator<Item = Rect>) -> Vec<[usize; 2]> {
    let axis = usize::from(image.height() > image.width());
    let span =
        |(place, rect): (usize, Rect)| (rect.edges()[axis], rect.edges()[axis + 2], place, rect);
    let mut spans: Vec<_> = rects.into_iter().enumerate().map(span).collect();
    spans.sort_unstable();
    let mut pairs = Vec::new();
    for (turn, &(_, end, place, rect)) in spans.iter().enumerate() {
        for &(start, _, other_place, other) in &spans[turn + 1..] {
            if start >= end {
                break;
            } else if rect.meets(other) {
                pairs.push([place.min(other_place), place.max(other_place)]);
            }
        }
    }
    pairs
}

fn shared_pixels(side: u32, overlap: f32) -> u32 {
    MIN_OVERLAP.max((side as f32 * overlap).round() as u32)
}

fn count_along(length: u32, side: u32, overlap: f32) -> u32 {
    1 + length
        .saturating_sub(side)
        .div_ceil(side - shared_pixels(side, overlap))
}

/// `count` spans of `side`, of which the first starts at 0 and the last ends at `length`.
fn spread(length: u32, count: u32, side: u32) -> Vec<Range<u32>> {
    let start =
        |place: u32| u64::from(place) * u64::from(length - side) / u64::from(count.max(2) - 1);
    (0..count)
        .map(|place| start(place) as u32)
        .map(|start| start..start + side)
        .collect()
}

fn cross(within: Rect, columns: &[Range<u32>], rows: &[Range<u32>]) -> Vec<Rect> {
    let Rect { left, top, .. } = within;
    let tile = |xs: &Range<u32>, ys: &Range<u32>| {
        Rect::new([left + xs.start, top + ys.start, left + xs.end, top + ys.end])
    };
    rows.iter()
        .flat_map(|ys| columns.iter().map(move |xs| tile(xs, ys)))
        .collect()
}

#[cfg(test)]
mod tests {
    use lensing_media::Mask;

    use super::*;

    #[test]
    fn tiles_cover_the_image_even_without_their_margins() {
        for [width, height] in [
            [64, 1],
            [65, 64],
            [449, 448],
            [1000, 333],
            [97, 2500],
            [1500, 1201],
        ] {
            let image = Rect::of_size(width, height);
            for overlap in [0.05, 0.25, 0.5] {
                let grids = [32, 100, 448].map(|side| {
                    let tiles = grid(image, side, overlap);
                    assert_eq!(tiles.len(), count(image, side, overlap));
                    tiles
                });
                for tiles in grids.into_iter().chain([quarters(image, overlap)]) {
                    assert!(tiles.iter().all(|&tile| image.contains(tile)));
                    let inner = |tile| Mask::filled(image, without_margins(tile, image));
                    let covered =
                        Mask::union(image, &tiles.into_iter().map(inner).collect::<Vec<_>>());
                    assert_eq!(covered.area(), image.area(), "{image:?} at {overlap}");
                }
            }
        }
    }

    #[test]
    fn neighbours_share_at_least_the_overlap() {
        let tiles = grid(Rect::of_size(5376, 448), 448, 0.25);
        assert_eq!(tiles.len(), 16);
        assert!(
            tiles
                .windows(2)
                .all(|pair| pair[0].intersection(pair[1]).width() >= 112)
        );
    }
}
