//! Results as JSON, for the command and the server. Scripts read it, so a field is never renamed or removed.

mod images;
mod instances;
mod located;
mod masks;
mod tracks;

use std::time::Duration;

pub use images::{ClassifyReport, EmbedReport, FeaturesReport, LabelReport, LabelsReport};
pub use instances::{InstanceReport, Milliseconds, PromptReport, Report};
pub use located::{LocateMilliseconds, LocateReport, LocatedReport, Place};
pub use masks::{MaskFormat, MaskReport};
pub use tracks::{ObjectReport, TracksReport};

/// What a report tells of the image, and of what ran on it.
#[derive(Clone, Debug)]
pub struct About {
    /// The image's width.
    pub width: u32,
    /// The image's height.
    pub height: u32,
    /// The width to which the model brings it, if that is fixed.
    pub input_size: Option<usize>,
    /// The device's name.
    pub device: String,
    /// How long reading the image took.
    pub decoding: Duration,
}

/// Milliseconds, to the microsecond.
pub fn in_ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// What to tell a user whose `phrase` was cut.
pub fn cut_warning(phrase: &str) -> String {
    format!("the phrase \"{phrase:.40}…\" has more tokens than the model reads, and was cut")
}

/// What to tell a user whose `phrase` is saturated after so many image `tiles`.
pub fn saturation_warning(phrase: &str, tiles: usize) -> String {
    let (place, remedy) = match tiles {
        0 => (
            "",
            "tiling finds them, unless it is off or the phrase has example boxes",
        ),
        _ => (
            " even in the smallest tiles",
            "give a smaller tile size, or enlarge the image",
        ),
    };
    format!(
        "\"{phrase:.40}\" fills the model's queries{place}, so instances may be missing; {remedy}"
    )
}

/// `text` with its control characters escaped, so that it stays one line and cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}
