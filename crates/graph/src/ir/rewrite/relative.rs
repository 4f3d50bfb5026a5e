//! Relative biases in plainer ops, for those that a device's own kernel does not take.

use super::heads::constant_of;
use crate::ir::{Attention, Bias, Op};
use crate::{Accuracy, Graph, Grid, Result, Shape, Tensor};

/// A graph with the same results, in which every [`Bias::Relative`] has constant tables, as many queries as keys, a
/// grid with at most `max_places` rows and columns together, and no [`Accuracy::Fp32`].
pub fn spell_out_relative_biases(graph: &Graph, max_places: usize) -> Result<Graph> {
    graph.rewritten(|g, node, inputs| {
        let (Op::Attention(form), &[ref others @ .., q, by_row, by_column]) = (&node.op, inputs)
        else {
            return Ok(None);
        };
        let Bias::Relative(grid) = form.bias else {
            return Ok(None);
        };
        let stays = [by_row, by_column]
            .iter()
            .all(|&x| constant_of(g, x).is_some())
            && q.rows() == form.windows * grid.cells()
            && grid.height + grid.width <= max_places
            && node.accuracy != Accuracy::Fp32;
        if stays {
            return Ok(None);
        }
        let biases = by_row_and_column(g, q, grid, [by_row, by_column])?;
        let op = Op::Attention(Attention {
            bias: Bias::RowAndColumn(grid),
            ..*form
        });
        g.add_node(op, [others, &biases].concat(), node.shape)
            .map(Some)
    })
}

/// Each query meets every row of the `tables`, and single elements are picked from that.
fn by_row_and_column(
    g: &mut Graph,
    q: Tensor,
    grid: Grid,
    tables: [Tensor; 2],
) -> Result<[Tensor; 2]> {
    let head_size = tables[0].cols();
    let heads = q.cols() / head_size;
    // Head after head, so that a tile of the result draws on a few neighbouring tiles.
    let dims = [q.rows(), heads, head_size];
    let each_head = g.permute(
        q,
        &dims,
        &[1, 0, 2],
        Shape::new(heads * q.rows(), head_size),
    )?;
    let mut along = |table: Tensor, length: usize, place: &dyn Fn(usize) -> usize| {
        let every_distance = g.linear(each_head, table, None)?;
        let element = |at: usize| {
            let token = at / length / heads;
            let row = at / length % heads * q.rows() + token;
            let distance = place(token % grid.cells()) + length - 1 - at % length;
            (row * table.rows() + distance) as u32
        };
        let shape = Shape::new(q.rows(), heads * length);
        let elements: Vec<_> = (0..shape.elements()).map(element).collect();
        g.gather_elements(every_distance, shape, elements)
    };
    Ok([
        along(tables[0], grid.height, &|token| token / grid.width)?,
        along(tables[1], grid.width, &|token| token % grid.width)?,
    ])
}
