//! What is known of one object, from one image tile or from several.

use lensing_media::{Mask, Rect};

/// A sighting that scores under this share of another's never overrules it.
const CREDIBLE_SHARE: f32 = 0.5;
/// A mask is cut back to its box, grown by this share on each side. Where a seam leaves little of a neighbour, a model
/// is apt to add that to the mask, which would then join the two. Its box is not misled so.
const BOX_SLACK: f32 = 0.1;

/// An object, or as much of it as some tiles show. All is in the whole image's pixels.
pub struct Object {
    pub score: f32,
    pub box_xyxy: [f32; 4],
    /// Its mask, or the pixels of its box if its mask has none or the model makes none.
    pub shape: Mask,
    pub shape_is_mask: bool,
    /// The tiles that its shape is from, without their margins.
    pub views: Vec<Rect>,
    /// A pixel of each place where it runs into a seam, and none of `views` shows how it goes on.
    pub loose_ends: Vec<Rect>,
}

impl Object {
    /// From a box and a mask in the pixels of `tile`. `view` is that tile without its margins.
    pub fn new(
        image: Rect,
        tile: Rect,
        view: Rect,
        score: f32,
        box_xyxy: [f32; 4],
        mask: Option<&Mask>,
    ) -> Self {
        let origin = [tile.left, tile.top];
        let mut box_xyxy: [f32; 4] =
            std::array::from_fn(|edge| box_xyxy[edge] + origin[edge % 2] as f32);
        // A box may overhang the image, but what lies beyond a seam is for the next tile to say.
        for edge in (0..4).filter(|&edge| tile.edges()[edge] != image.edges()[edge]) {
            let seam = tile.edges()[edge] as f32;
            let limit = if edge < 2 { f32::max } else { f32::min };
            for side in [edge % 2, edge % 2 + 2] {
                box_xyxy[side] = limit(box_xyxy[side], seam);
            }
        }
        let mask = mask.map(|mask| {
            mask.placed(image, tile)
                .within(pixels_of(box_xyxy, BOX_SLACK))
        });
        let mask = mask.filter(|mask| mask.area() > 0);
        let shape_is_mask = mask.is_some();
        let shape = mask.unwrap_or_else(|| Mask::filled(image, pixels_of(box_xyxy, 0.0)));
        let margins = [
            Rect {
                right: view.left,
                ..tile
            },
            Rect {
                bottom: view.top,
                ..tile
            },
            Rect {
                left: view.right,
                ..tile
            },
            Rect {
                top: view.bottom,
                ..tile
            },
        ];
        let loose_ends = margins
            .into_iter()
            .filter(|margin| margin.meets(shape.bounds()))
            .map(|margin| middle(shape.within(margin).bounds()))
            .collect();
        Self {
            score,
            box_xyxy,
            shape,
            shape_is_mask,
            views: vec![view],
            loose_ends,
        }
    }

    /// One object with the pixels of all `parts`, of which there is at least one.
    pub fn joined(image: Rect, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let shape_is_mask = parts.iter().any(|part| part.shape_is_mask);
        let shapes = parts
            .iter()
            .filter(|part| part.shape_is_mask == shape_is_mask);
        let edge = |edge: usize| {
            let edges = parts.iter().map(|part| part.box_xyxy[edge]);
            edges
                .reduce(if edge < 2 { f32::min } else { f32::max })
                .unwrap_or_default()
        };
        let views: Vec<_> = parts.iter().flat_map(|part| part.views.clone()).collect();
        let ends = parts.iter().flat_map(|part| part.loose_ends.clone());
        Self {
            score: parts.iter().map(|part| part.score).fold(0.0, f32::max),
            box_xyxy: std::array::from_fn(edge),
            shape: Mask::union(image, shapes.map(|part| &part.shape)),
            shape_is_mask,
            loose_ends: ends
                .filter(|&end| !views.iter().any(|view| view.contains(end)))
                .collect(),
            views,
        }
    }

    /// Whether a seam may hide some of it.
    pub fn is_cut(&self) -> bool {
        !self.loose_ends.is_empty()
    }

    /// Whether it runs into a seam at a place that the tiles of `other` show.
    pub fn goes_on_in(&self, other: &Self) -> bool {
        self.loose_ends
            .iter()
            .any(|&end| other.views.iter().any(|view| view.contains(end)))
    }

    /// Whether it is sure enough to overrule what has `score`.
    pub fn is_credible_beside(&self, score: f32) -> bool {
        is_credible(self.score, score)
    }

    /// The pixels of its box.
    pub fn box_rect(&self) -> Rect {
        pixels_of(self.box_xyxy, 0.0)
    }

    /// Its box, with as much around it as its mask may reach.
    pub fn surroundings(&self) -> Rect {
        pixels_of(self.box_xyxy, BOX_SLACK)
    }

    /// The number of its pixels.
    pub fn area(&self) -> f64 {
        self.shape.area() as f64
    }

    /// The number of its pixels that the tiles of `other` show.
    pub fn area_seen_by(&self, other: &Self) -> f64 {
        let area = match other.views[..] {
            [view] => self.shape.area_within(view),
            _ => {
                let parts: Vec<_> = other
                    .views
                    .iter()
                    .map(|&view| self.shape.within(view))
                    .collect();
                Mask::union(
                    Rect::of_size(self.shape.width(), self.shape.height()),
                    &parts,
                )
                .area()
            }
        };
        area as f64
    }

    /// Whether over a tenth of it lies outside the tiles of `other`.
    pub fn reaches_beyond(&self, other: &Self) -> bool {
        self.area_seen_by(other) < 0.9 * self.area()
    }

    /// The number of pixels that both have.
    pub fn shared_area(&self, other: &Self) -> f64 {
        self.shape.shared_area(&other.shape) as f64
    }
}

/// Whether what has `score` is sure enough to overrule what has `other`.
pub fn is_credible(score: f32, other: f32) -> bool {
    score >= CREDIBLE_SHARE * other
}

/// The pixels of a box that is grown by `slack` times its size on each side.
fn pixels_of([left, top, right, bottom]: [f32; 4], slack: f32) -> Rect {
    let (across, down) = (slack * (right - left), slack * (bottom - top));
    let edges = [
        (left - across).floor(),
        (top - down).floor(),
        (right + across).ceil(),
        (bottom + down).ceil(),
    ];
    Rect::new(edges.map(|edge| edge as u32))
}

fn middle(rect: Rect) -> Rect {
    let (x, y) = (rect.left + rect.width() / 2, rect.top + rect.height() / 2);
    Rect::new([x, y, x + 1, y + 1])
}
