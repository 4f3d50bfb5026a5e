//! The flags that mark one object, and the points and boxes that they take.

pub const BOX: &str = "X0,Y0,X1,Y1";

#[derive(clap::Args)]
pub struct Marks {
    /// A point on the object, in pixels; may be repeated
    #[arg(long, value_name = "X,Y", value_parser = parse_point, allow_hyphen_values = true)]
    pub click: Vec<[f32; 2]>,
    /// A point on something to leave out; may be repeated
    #[arg(long, value_name = "X,Y", value_parser = parse_point, allow_hyphen_values = true)]
    pub not: Vec<[f32; 2]>,
    /// A box around the object
    #[arg(long = "box", value_name = BOX, value_parser = parse_box, allow_hyphen_values = true)]
    pub around: Option<[f32; 4]>,
}

/// Also takes numbers as they are copied from the JSON: `[12.5, 40, 96, 128]`.
fn numbers<const N: usize>(text: &str) -> Option<[f32; N]> {
    let words = text
        .trim()
        .trim_matches(['[', ']', '(', ')'])
        .split([',', ' '])
        .filter(|word| !word.is_empty());
    words
        .map(|word| word.parse().ok())
        .collect::<Option<Vec<f32>>>()?
        .try_into()
        .ok()
}

fn parse_point(text: &str) -> Result<[f32; 2], &'static str> {
    numbers(text).ok_or("give two numbers of pixels: from the left, and from the top")
}

pub fn parse_box(text: &str) -> Result<[f32; 4], &'static str> {
    numbers(text).ok_or("give four numbers of pixels: left,top,right,bottom")
}
