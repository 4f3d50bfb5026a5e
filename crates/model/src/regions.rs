//! Cleaning a mask of its small holes or specks.

use lensing_graph::{Matrix, Shape};

/// `logits` with `value` in every region of at most `max_cells` cells that is `inside` the mask, or else outside it.
/// Cells that share a corner are joined.
pub fn replace_small_regions(
    logits: &Matrix,
    inside: bool,
    max_cells: usize,
    value: f32,
) -> Matrix {
    let Shape { rows, cols } = logits.shape();
    let mut filled = logits.values().to_vec();
    let mut is_open: Vec<bool> = filled
        .iter()
        .map(|&logit| (logit > 0.0) == inside)
        .collect();
    let mut region = Vec::new();
    for start in 0..filled.len() {
        if !std::mem::take(&mut is_open[start]) {
            continue;
        }
        region.clear();
        region.push(start);
        let mut visited = 0;
        while let Some(&cell) = region.get(visited) {
            let around = |at: usize, length: usize| at.saturating_sub(1)..length.min(at + 2);
            let neighbours = around(cell / cols, rows)
                .flat_map(|y| around(cell % cols, cols).map(move |x| y * cols + x));
            region.extend(neighbours.filter(|&neighbour| std::mem::take(&mut is_open[neighbour])));
            visited += 1;
        }
        if region.len() <= max_cells {
            for &cell in &region {
                filled[cell] = value;
            }
        }
    }
    Matrix::new(logits.shape(), filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILLED: f32 = 10.0;

    fn drawn(rows: [&str; 4]) -> Matrix {
        let logit = |cell| match cell {
            '#' => 1.0,
            'F' => FILLED,
            _ => 0.0,
        };
        Matrix::new(Shape::new(4, 7), rows.concat().chars().map(logit).collect())
    }

    #[test]
    fn only_regions_up_to_the_limit_are_filled_and_corners_join_them() {
        let mask = drawn(["#.####.", "##.####", "###.#..", "#######"]);
        assert_eq!(
            replace_small_regions(&mask, false, 2, FILLED),
            drawn(["#.####F", "##.####", "###.#FF", "#######"])
        );
        assert_eq!(
            replace_small_regions(&mask, false, 3, FILLED),
            drawn(["#F####F", "##F####", "###F#FF", "#######"])
        );
    }
}
