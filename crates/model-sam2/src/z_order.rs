//! Tokens in Z-order (Morton order), which every feature map here keeps.
//!
//! Four neighbouring rows are then a 2x2 square, whose place among the squares is again in Z-order. So pooling,
//! enlarging and windows whose side is a power of two all work on runs of rows, and move nothing.

use std::sync::Arc;

use lensing_graph::{Constant, Conv, Graph, Grid, NO_ROW, Result, Tensor};

/// For each row of a square map of `side` in Z-order, its cell's number in raster order.
pub fn cells(side: usize) -> Vec<u32> {
    let even_bits = |code: usize| {
        (0..usize::BITS / 2)
            .map(|bit| (code >> (2 * bit) & 1) << bit)
            .sum::<usize>()
    };
    let corners =
        (0..side.next_power_of_two().pow(2)).map(|code| (even_bits(code >> 1), even_bits(code)));
    corners
        .filter(|&(y, x)| y < side && x < side)
        .map(|(y, x)| (y * side + x) as u32)
        .collect()
}

/// For each cell in raster order, its row in Z-order.
pub fn rows(side: usize) -> Vec<u32> {
    inverse(&cells(side), side * side)
}

/// For each number below `count`, its place in `list`.
fn inverse(list: &[u32], count: usize) -> Vec<u32> {
    let mut places = vec![NO_ROW; count];
    for (place, &number) in list.iter().enumerate() {
        if number != NO_ROW {
            places[number as usize] = place as u32;
        }
    }
    places
}

/// `raster`, which has a row for each cell of a square map, in Z-order.
pub fn table(raster: Constant) -> Constant {
    let shape = raster.shape();
    Constant::try_lazy(raster.name().to_owned(), shape, move || {
        let values = raster.read()?;
        let row = |cell: u32| &values[cell as usize * shape.cols..][..shape.cols];
        Ok(cells(shape.rows.isqrt())
            .into_iter()
            .flat_map(row)
            .copied()
            .collect())
    })
}

/// Names `x` as a stage, in raster order as other implementations have it.
pub fn stage(g: &mut Graph, name: impl Into<String>, x: Tensor) -> Result<()> {
    let raster = g.gather_rows(x, rows(x.rows().isqrt()))?;
    g.stage(name, raster);
    Ok(())
}

/// A 2x2 kernel with a stride of two. To it, tokens in Z-order are an image that is two pixels wide.
pub fn squares(x: Tensor) -> Conv {
    Conv {
        grid: Grid {
            height: x.rows() / 2,
            width: 2,
        },
        kernel: 2,
        stride: 2,
        padding: 0,
    }
}

/// Twice the resolution, by repeating each token.
pub fn enlarge(g: &mut Graph, x: Tensor) -> Result<Tensor> {
    let rows: Vec<u32> = (0..4 * x.rows() as u32).map(|row| row / 4).collect();
    g.gather_rows(x, rows)
}

/// Square windows of a square map, each a run of rows in Z-order. Those that overhang the map are filled with zeros.
pub struct Windows {
    pub count: usize,
    /// The rows that go into the windows and those that come out again, unless the windows are runs already.
    moves: Option<[Arc<[u32]>; 2]>,
}

impl Windows {
    pub fn new(side: usize, window: usize) -> Self {
        let across = side.div_ceil(window);
        let count = across * across;
        if window == side || window.is_power_of_two() && side.is_multiple_of(window) {
            return Self { count, moves: None };
        }
        let row_of_cell = rows(side);
        let within = cells(window);
        let row = |place: usize| {
            let number = place / within.len();
            let cell = within[place % within.len()] as usize;
            let y = number / across * window + cell / window;
            let x = number % across * window + cell % window;
            if y < side && x < side {
                row_of_cell[y * side + x]
            } else {
                NO_ROW
            }
        };
        let inwards: Vec<u32> = (0..count * within.len()).map(row).collect();
        let outwards = inverse(&inwards, side * side);
        Self {
            count,
            moves: Some([inwards.into(), outwards.into()]),
        }
    }

    pub fn partition(&self, g: &mut Graph, x: Tensor) -> Result<Tensor> {
        match &self.moves {
            Some([inwards, _]) => g.gather_rows(x, inwards.clone()),
            None => Ok(x),
        }
    }

    pub fn unpartition(&self, g: &mut Graph, x: Tensor) -> Result<Tensor> {
        match &self.moves {
            Some([_, outwards]) => g.gather_rows(x, outwards.clone()),
            None => Ok(x),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_four_rows_are_the_square_of_a_row_of_the_coarser_map() {
        for side in [1, 4, 7, 18] {
            let square = |cell: &u32| {
                let corner = (*cell as usize / side * 4 * side + *cell as usize % side * 2) as u32;
                [0, 1, 2 * side as u32, 2 * side as u32 + 1].map(|offset| corner + offset)
            };
            assert_eq!(
                cells(side).iter().flat_map(square).collect::<Vec<_>>(),
                cells(2 * side)
            );
        }
    }
}
