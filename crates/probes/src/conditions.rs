//! Picking a set-up out of the words that describe it.
//!
//! The set-up is not in typed columns because the table is also a record of others' measurements, whose conditions have
//! no common form. Users bring tables in that layout, and change the sizes and counts within the words.

/// The text of a `conditions` cell, in lower case and with single spaces.
pub struct Conditions(String);

impl Conditions {
    /// Case and spacing do not matter.
    pub fn new(text: &str) -> Self {
        Self(
            text.to_lowercase()
                .replace('×', "x")
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    /// Whether the words occur, in any case.
    pub fn says(&self, words: &str) -> bool {
        self.0.contains(&words.to_lowercase())
    }

    /// The numbers wherever the pattern occurs. In it, `#` stands for a number and a space for any or none.
    pub fn all<const N: usize>(&self, pattern: &str) -> impl Iterator<Item = [f64; N]> {
        let pattern = pattern.to_lowercase();
        let follows_digit = |at: usize| {
            self.0[..at].ends_with(|before: char| before.is_ascii_digit() || before == '.')
        };
        let starts = self
            .0
            .char_indices()
            .filter(move |&(at, first)| first != ' ' && !follows_digit(at));
        starts.filter_map(move |(at, _)| numbers_at(&self.0[at..], &pattern)?.try_into().ok())
    }

    /// The numbers where the pattern first occurs, as whole numbers.
    pub fn whole<const N: usize>(&self, pattern: &str) -> Option<[u32; N]> {
        self.all(pattern)
            .next()
            .map(|numbers| numbers.map(|number| number as u32))
    }

    /// The size in a pattern whose one `#` is followed by `B` or by `KiB`, where the pattern has `B`.
    pub fn bytes(&self, pattern: &str) -> Option<u32> {
        let kibibytes = || {
            self.whole(&pattern.replace("# B", "# KiB"))
                .map(|[count]| count.saturating_mul(1024))
        };
        self.whole(pattern).map(|[bytes]| bytes).or_else(kibibytes)
    }
}

fn numbers_at(mut text: &str, pattern: &str) -> Option<Vec<f64>> {
    let mut numbers = Vec::new();
    for expected in pattern.chars() {
        text = match expected {
            ' ' => text.trim_start(),
            '#' => {
                let length = text
                    .find(|next: char| !next.is_ascii_digit() && next != '.')
                    .unwrap_or(text.len());
                numbers.push(text[..length].parse().ok()?);
                &text[length..]
            }
            _ => text.strip_prefix(expected)?,
        };
    }
    Some(numbers)
}
