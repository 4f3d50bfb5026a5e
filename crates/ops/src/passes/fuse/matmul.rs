//! Matmuls and convolutions.

use lensing_chip::abi::kernels::NO_INDEX;
use lensing_chip::format::{BFP8_GROUP, Format};
use lensing_graph::ir::{Node, NodeIndex, Op};
use lensing_graph::{Accuracy, Constant, Sliding, Tensor};

use super::rows::select_patches;
use super::{Fuser, Lowered};
use crate::error::Result;
use crate::ir::{Siblings, Value};
use crate::kernels::map::convert;
use crate::kernels::matmul::{B, Matmul, Taps};
use crate::packing::{MatmulWeights, Packing};
use crate::precision::{Fidelity, WeightForm, activation_format};

impl Fuser<'_> {
    pub(super) fn weight_form(&self, node: &Node, a: Format) -> WeightForm {
        WeightForm::of(self.program.target.options.precision, node.accuracy, a)
    }

    pub(super) fn matmul(&mut self, node: &Node, transposed: bool) -> Result<Matmul> {
        self.narrow_hidden_layer(node)?;
        self.narrow_input(node);
        let a = self.operand(node, 0)?;
        let mut matmul = if let Some(constant) = self.constant(node.inputs[1]) {
            let weights = MatmulWeights {
                transposed,
                ..self.linear_weights(node, a)
            };
            self.with_weights(node, a, &constant, weights)
        } else {
            let value = self.operand(node, 1)?;
            Matmul::new(
                node.shape,
                a,
                B::Computed { value, transposed },
                Fidelity::whole([a.format, value.format]),
            )
        };
        matmul.fixes_k_blocks = node.accuracy != Accuracy::Device;
        matmul.bias = self.bias(node)?;
        Ok(matmul)
    }

    pub(super) fn conv(&mut self, node: &Node, conv: Sliding) -> Result<Matmul> {
        self.narrow_input(node);
        let given = self.operand(node, 0)?;
        // Taps are single rows, which shared exponents would hold together.
        let image = if given.format == Format::Bfp8 {
            convert(&mut self.program, given, Format::Bf16)
        } else {
            given
        };
        let constant = self
            .constant(node.inputs[1])
            .expect("a convolution's weight is a constant");
        let taps = conv.taps();
        let halo = conv.square().filter(|&conv| Taps::suits_halo(conv, image));
        let weights = MatmulWeights {
            taps,
            taps_first: halo.is_some(),
            ..self.linear_weights(node, given)
        };
        let patches = select_patches(&mut self.program, image, conv);
        let mut matmul = self.with_weights(node, patches.unwrap_or(image), &constant, weights);
        matmul.bias = self.bias(node)?;
        if let Some(conv) = halo {
            matmul.taps = Some(Taps::Halo(conv));
        } else if patches.is_none() && !conv.is_pointwise() {
            let index = |pixel, tap| {
                conv.tapped(pixel, tap)
                    .map_or(NO_INDEX, |source| source as u32)
            };
            matmul.taps = Some(Taps::Listed(self.program.index_table(
                node.shape.rows,
                taps,
                index,
            )));
        }
        Ok(matmul)
    }

    /// How the weights of a linear layer on `a` are packed.
    fn linear_weights(&self, node: &Node, a: Value) -> MatmulWeights {
        MatmulWeights {
            form: self.weight_form(node, a.format),
            channels: a.shape.cols,
            outputs: node.shape.cols,
            taps: 1,
            transposed: true,
            taps_first: false,
        }
    }

    fn with_weights(
        &mut self,
        node: &Node,
        a: Value,
        constant: &Constant,
        weights: MatmulWeights,
    ) -> Matmul {
        let b = self.program.weights(constant, Packing::Matmul(weights));
        Matmul::new(node.shape, a, B::Weights(b), weights.form.fidelity)
    }

    /// At LoFi, a matmul with a long K waits for A. So an A that only it reads is stored in bfp8.
    fn narrow_hidden_layer(&mut self, node: &Node) -> Result<()> {
        const MIN_WIDTH: usize = 2048;
        let x = node.inputs[0];
        let is_lofi = |node: &Node| self.weight_form(node, Format::Bf16).fidelity == Fidelity::LoFi;
        let narrows = matches!(self.lowered[x.index()], Some(Lowered::Matmul(_)))
            && self.constant(node.inputs[1]).is_some()
            && is_lofi(node)
            && is_lofi(self.node(x))
            && x.cols() >= MIN_WIDTH
            // Padding would share an exponent with real values.
            && x.cols().is_multiple_of(BFP8_GROUP);
        if narrows {
            self.materialise_as(x.index(), Format::Bfp8)
        } else {
            Ok(())
        }
    }

    /// A large input takes long to upload. If only a matmul at LoFi reads it, it goes in bfp8.
    fn narrow_input(&mut self, node: &Node) {
        const MIN_ELEMENTS: usize = 1 << 20;
        let x = node.inputs[0];
        let Some(Lowered::Materialised(input)) = self.lowered[x.index()] else {
            return;
        };
        let narrows = matches!(self.node(x).op, Op::Input)
            && x.shape().elements() >= MIN_ELEMENTS
            && self.reader_counts[x.index()] == 1
            && self.constant(node.inputs[1]).is_some()
            && self.weight_form(node, input.format).fidelity == Fidelity::LoFi;
        if narrows {
            let tensor = &mut self.program.tensors[input.id];
            tensor.format = Format::Bfp8;
            tensor.page_bytes = Format::Bfp8.tile_bytes();
            self.lowered[x.index()] = Some(
                Value {
                    format: Format::Bfp8,
                    ..input
                }
                .into(),
            );
        }
    }

    /// Materialises as siblings the neighbours among `operands` that are pending matmuls of one A.
    /// `reader` is the node that takes them all.
    pub(super) fn materialise_siblings(
        &mut self,
        reader: usize,
        operands: &[Tensor],
    ) -> Result<()> {
        let a = |x: &Tensor| match &self.lowered[x.index()] {
            Some(Lowered::Matmul(matmul))
                if activation_format(self.node(*x).accuracy) == Format::Bf16 =>
            {
                Some(matmul.a)
            }
            _ => None,
        };
        let mut runs = operands.chunk_by(|x, y| a(x).is_some() && a(x) == a(y));
        let Some(run) = runs.find(|run| run.len() > 1) else {
            return Ok(());
        };
        let siblings = Siblings {
            id: reader,
            layer: self.program.layer.clone(),
        };
        for x in run {
            self.materialise(x.index())?;
            self.program
                .items
                .last_mut()
                .expect("it has just been emitted")
                .siblings = Some(siblings.clone());
        }
        Ok(())
    }
}
