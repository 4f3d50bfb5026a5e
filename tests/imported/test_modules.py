"""`lensing.compile` on live modules."""

from typing import Any

import numpy as np
import pytest
import torch
import transformers as t
from torch import Tensor, nn

import lensing


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


def test_a_model_of_transformers_keeps_its_result_and_its_names() -> None:
    config = t.ViTConfig(
        hidden_size=64, num_hidden_layers=1, num_attention_heads=2, intermediate_size=96, image_size=32
    )
    model, pixels = t.ViTModel(config), torch.randn(2, 3, 32, 32)
    net = lensing.compile(model, (pixels,), device="emulator", precision="fast")
    assert model.training
    got, wanted = net(pixels), model.eval()(pixels)
    assert type(got) is type(wanted) and list(got) == list(wanted)
    assert torch.allclose(got.pooler_output, wanted.pooler_output, atol=0.05)
    assert isinstance(net(pixels.numpy()).last_hidden_state, np.ndarray)

    comparison = net.compare(pixels)
    assert comparison.first_drift is None and comparison.against == "PyTorch"
    assert {"embeddings", "layernorm", "pooler.dense"} <= {row.name for row in comparison.differences}
    assert {launch.layer for launch in net.profile().launches} <= dict(model.named_modules()).keys()


class Prompted(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(300, 32)
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.place = nn.Linear(2, 32)

    def forward(self, text: dict[str, Tensor], points: Tensor, scale: float = 1.0, unused: Any = None) -> Any:
        words, queries = self.words(text["ids"]), (self.place(points) * 30).sin()
        mixed, _ = self.attention(queries, words, words, key_padding_mask=text["padding"], need_weights=False)
        return {"mixed": [mixed * scale, None], "is_left": points[..., 0] < 0.5, "count": 3}


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-4), ("emulator", 0.03)])
def test_arguments_and_results_keep_their_structure(device: str, tolerance: float) -> None:
    model = Prompted().eval()
    text = {"ids": torch.tensor([[299, 257, 3, 0]]), "padding": torch.tensor([[False, False, False, True]])}
    net = lensing.compile(model, (text, torch.zeros(1, 5, 2)), {"unused": torch.ones(1)}, device=device)
    # The second call has other shapes and another constant, so it compiles again.
    for points, options in [(torch.rand(1, 5, 2), {"unused": torch.ones(1)}), (torch.rand(1, 3, 2), {"scale": 2.0})]:
        got, wanted = net(text, points, **options), model(text, points, **options)
        assert torch.allclose(got["mixed"][0], wanted["mixed"][0], atol=tolerance)
        assert torch.equal(got["is_left"], wanted["is_left"])
        assert (got["mixed"][1], got["count"]) == (None, 3)


def test_compare_blames_rounded_inputs_and_fp32_mends_them() -> None:
    model = nn.Sequential(nn.Conv1d(8, 8, 1), nn.BatchNorm1d(8), nn.ReLU(), nn.LayerNorm(32)).eval()
    # bf16 has no bits left for differences beside so large a mean.
    model[1].bias.data.fill_(300.0)
    x = torch.randn(1, 8, 32)
    comparison = lensing.compile(model, x, device="emulator").compare(x)
    assert comparison.first_drift and (comparison.first_drift.name, comparison.blame) == ("3", "inputs")
    assert lensing.compile(model, x, device="emulator", accuracy={"": "fp32"}).compare(x).first_drift is None


def test_compare_blames_an_op_that_errs_alone() -> None:
    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.ReLU()).eval()
    # The two halves cancel but for bits that `fast` drops from the weights.
    half = torch.randn(64, 32)
    model[0].weight.data = torch.cat([half, 0.05 * torch.randn(64, 32) - half], 1)
    x = torch.randn(40, 32).bfloat16().float().repeat(1, 2)
    comparison = lensing.compile(model, x, device="emulator", precision="fast").compare(x)
    assert comparison.first_drift and (comparison.first_drift.name, comparison.blame) == ("0", "op")


def test_compare_notices_a_module_that_has_changed() -> None:
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)), torch.randn(4, 8)
    net = lensing.compile(model, x, device="cpu")
    model[2].bias.data += 1
    comparison = net.compare(x)
    assert comparison.first_drift and (comparison.first_drift.name, comparison.blame) == ("2", "export")


@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_an_index_that_is_out_of_range_is_refused(device: str) -> None:
    class Next(nn.Module):
        def forward(self, ids: Tensor) -> Tensor:
            return ids + 1

    model, ids = nn.Sequential(Next(), nn.Embedding(300, 32)), torch.tensor([[298, -1, 7]])
    net = lensing.compile(model, ids, device=device)
    with pytest.raises(ValueError, match="gather in 1 is given the index 300, and its axis has 300 places"):
        net(ids + 1)
    with pytest.raises(ValueError, match="the index -301"):
        net(ids - 301)
    assert torch.allclose(net(ids), model(ids), atol=0.02)


@pytest.mark.parametrize(
    "blocks", [{"kernel_size": 2, "stride": 2}, {"kernel_size": (3, 2), "padding": 1, "dilation": 2}]
)
def test_blocks_are_folded_back_into_an_image(blocks: dict[str, Any]) -> None:
    unfold, pixels = nn.Unfold(**blocks), torch.randn(2, 32, 10, 12)
    model = nn.Sequential(unfold, nn.ReLU(), nn.Fold((10, 12), **blocks))
    net = lensing.compile(model, (pixels,), device="emulator")
    assert torch.allclose(net(pixels), model(pixels), rtol=0.02)


def test_what_cannot_run_is_refused_by_module() -> None:
    class Picks(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return x.atan().sum() + x[x > 0].sum()

    with pytest.raises(lensing.ModelError, match=r"Atan in 1 .*NonZero in 1 \(the shape"):
        lensing.compile(nn.Sequential(nn.Linear(8, 8), Picks()), torch.randn(4, 8), device="cpu")
