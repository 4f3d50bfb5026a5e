//! The ops that lay a kernel on an image: convolutions and pools.

use crate::builder::divides;
use crate::ir::{Op, Pooling};
use crate::{Constant, Graph, Result, Shape, Sliding, Sweep, Tensor};

impl Sliding {
    fn fits(self, x: Tensor) -> bool {
        x.rows() == self.inputs() && self.down.fits() && self.across.fits()
    }
}

impl Graph {
    /// A convolution of the image `x`. The weight is `[out, in * kernel * kernel]`, in PyTorch's order.
    ///
    /// Here and in the pools, `conv` is a [`Conv`](crate::Conv), or a [`Sliding`] for any other form and for a batch.
    pub fn conv(
        &mut self,
        x: Tensor,
        weight: &Constant,
        bias: Option<Tensor>,
        conv: impl Into<Sliding>,
    ) -> Result<Tensor> {
        self.grouped_conv(x, weight, bias, conv, 1)
    }

    /// A convolution in which each of `groups` runs of output channels reads its own run of input channels. The weight
    /// is `[out, in / groups * kernel * kernel]`. With a group for each channel it is depthwise.
    pub fn grouped_conv(
        &mut self,
        x: Tensor,
        weight: &Constant,
        bias: Option<Tensor>,
        conv: impl Into<Sliding>,
        groups: usize,
    ) -> Result<Tensor> {
        let conv = conv.into();
        let Shape {
            rows: outputs,
            cols: weights_per_output,
        } = weight.shape();
        self.require(
            divides(groups, x.cols()) && divides(groups, outputs),
            || {
                format!(
                    "cannot split {} inputs and {outputs} outputs into {groups} groups",
                    x.cols()
                )
            },
        )?;
        self.require(
            conv.fits(x) && weights_per_output == x.cols() / groups * conv.taps(),
            || {
                format!(
                    "cannot convolve {} with {} as {conv:?}",
                    x.shape(),
                    weight.shape()
                )
            },
        )?;
        let shape = Shape::new(conv.outputs(), outputs);
        self.require_row("bias", bias, shape)?;
        let weight = self.constant(weight);
        self.add_node(
            Op::Conv { conv, groups },
            [x, weight].into_iter().chain(bias).collect(),
            shape,
        )
    }

    /// PyTorch's `max_pool2d` of the image `x`. The padding must be shorter than the kernel, and none if that is dilated.
    pub fn max_pool(&mut self, x: Tensor, conv: impl Into<Sliding>) -> Result<Tensor> {
        self.pool(x, conv.into(), Pooling::Max)
    }

    /// PyTorch's `avg_pool2d` of the image `x`. The padding is as for [`Graph::max_pool`], and its zeros count.
    pub fn average_pool(&mut self, x: Tensor, conv: impl Into<Sliding>) -> Result<Tensor> {
        self.pool(x, conv.into(), Pooling::Average)
    }

    fn pool(&mut self, x: Tensor, conv: Sliding, pooling: Pooling) -> Result<Tensor> {
        self.require(conv.fits(x), || {
            format!("cannot pool {} as {conv:?}", x.shape())
        })?;
        for Sweep {
            kernel,
            dilation,
            padding,
            ..
        } in [conv.down, conv.across]
        {
            // Each output then covers a pixel, and the edge too wherever it covers padding.
            let padding = padding[0].max(padding[1]);
            self.require(padding < kernel, || {
                format!("a pool's padding of {padding} is not shorter than its kernel of {kernel}")
            })?;
            self.require(padding == 0 || dilation == 1, || {
                "a pool cannot be both dilated and padded".into()
            })?;
        }
        self.add_node(
            Op::Pool { conv, pooling },
            vec![x],
            Shape::new(conv.outputs(), x.cols()),
        )
    }
}
