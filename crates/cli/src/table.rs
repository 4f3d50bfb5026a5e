//! The table that `segment` and `detect` print.

use lensing::report::{InstanceReport, MaskReport, PromptReport, Report};

use crate::collection::counted;
use crate::printable;

/// A block for each prompt, with a line for each instance. `presence` is what the model's presence is called.
pub fn instances(report: &Report, verb: &str, presence: &str) -> String {
    let tiles = in_tiles(report.tiles);
    let mut lines = vec![format!(
        "{}x{} pixels, {verb} on {}{tiles}",
        report.width, report.height, report.device
    )];
    for result @ PromptReport {
        prompt, instances, ..
    } in &report.results
    {
        let count = counted(instances.len(), "instance");
        lines.push(format!(
            "\n{}: {count}, {presence} {:.3}",
            printable(prompt),
            result.presence
        ));
        if let Some(first) = instances.first() {
            let area = area_heading(&first.mask);
            lines.push(format!(
                "{:>7}{:>9}{:>9}{:>9}{:>9}{area}",
                "score", "x0", "y0", "x1", "y1"
            ));
        }
        for InstanceReport {
            score,
            box_xyxy: [x0, y0, x1, y1],
            mask,
        } in instances
        {
            lines.push(format!(
                "{score:>7.3}{x0:>9.1}{y0:>9.1}{x1:>9.1}{y1:>9.1}{}",
                area(mask)
            ));
        }
    }
    lines.join("\n")
}

/// The end of a line that says what was run, if any image `tiles` were.
pub fn in_tiles(tiles: usize) -> String {
    match tiles {
        0 => String::new(),
        _ => format!(", whole and in {tiles} tiles"),
    }
}

/// The heading of [`area`]'s column, if there is one.
pub fn area_heading(mask: &Option<MaskReport>) -> &'static str {
    if mask.is_some() { "  mask area" } else { "" }
}

pub fn area(mask: &Option<MaskReport>) -> String {
    mask.as_ref()
        .map(|mask| format!("{:>11}", mask.mask_area))
        .unwrap_or_default()
}
