//! Each task's trait, request and result, and the checks that requests share.

pub mod classify;
pub mod click;
pub mod detect;
pub mod embed;
pub mod locate;
pub mod prompt;
pub mod segment;
pub mod track;

use crate::Result;
use crate::error::require;

fn positive_by_default() -> bool {
    true
}

fn check_phrase(field: &str, phrase: &str) -> Result<()> {
    let is_blank = phrase
        .chars()
        .all(|c| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    require(!is_blank, field, || {
        "a phrase is empty; name what to find, such as \"red car\"".into()
    })
}

fn check_threshold(field: &str, threshold: f32) -> Result<()> {
    require((0.0..=1.0).contains(&threshold), field, || {
        format!("the threshold is {threshold}; give one from 0 to 1")
    })
}

fn check_max_instances(max_instances: usize) -> Result<()> {
    require(max_instances > 0, "max_instances", || {
        "the greatest number of instances is 0; allow at least 1".into()
    })
}

fn check_box(field: &str, [x0, y0, x1, y1]: [f32; 4], width: u32, height: u32) -> Result<()> {
    let within = |edge: f32, side: u32| (0.0..=side as f32).contains(&edge);
    let is_inside =
        within(x0, width) && within(x1, width) && within(y0, height) && within(y1, height);
    require(is_inside, field, || {
        format!(
            "the box {x0},{y0},{x1},{y1} reaches outside the image; keep it within 0,0,{width},{height}"
        )
    })?;
    require(x0 < x1 && y0 < y1, field, || {
        format!("the box {x0},{y0},{x1},{y1} is empty; give its left, top, right and bottom")
    })?;
    let is_in_pixels = x1 > 1.0 || y1 > 1.0 || (x1 - x0) * (y1 - y0) >= 1.0;
    require(is_in_pixels, field, || {
        format!("the box {x0},{y0},{x1},{y1} lies within one pixel; give pixels, not fractions")
    })
}
