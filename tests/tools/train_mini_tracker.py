"""Trains mini's tracker, Meta's modules at 0.85 M parameters, on the drawn clips of clips.py.

usage: train_mini_tracker.py CACHE.pt OUT.safetensors SECONDS [START.safetensors]

SECONDS are of processor time. mini's ViT stays as it is, so its features are computed once and kept in CACHE.pt.
"""

import json
import random
import sys
import time
from collections import defaultdict
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from sam3.model.position_encoding import PositionEmbeddingSine
from torch import Tensor
from transformers import Sam3TrackerVideoConfig, Sam3VideoConfig

import clips
import goldens
import upstream_tracker

CRATE = Path(__file__).resolve().parents[2] / "crates/model-sam3"
SIDE, GRID = 336, 24  # of the input, in pixels and in cells
CLIPS, CLIP_FRAMES = 240, 7
OBJECTS, FRAMES = 4, 4  # in a step
CROP, CROPPED_SHARE = 14, 0.8  # for this share of the time, a step sees only so many cells a side
RATE = 1.6e-3
MIN_AREA = 4  # an object with fewer logits is absent

Clip = dict[str, Any]


def encode_clips(detector: Any) -> list[Clip]:
    """For each frame: the ViT's tokens, the two fine levels of the detector's neck, and labels of 16 pixels a cell."""
    encoded = []
    for seed in range(10**6, 10**6 + CLIPS):
        rng = random.Random(seed)
        times = list(accumulate(rng.choice([1, 1, 1, 1, 2, 3, 5]) for _ in range(CLIP_FRAMES)))
        frames, kinds = clips.draw(seed, [at - times[CLIP_FRAMES // 2] for at in times])
        pixels = np.stack([image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image, _ in frames])
        labels = np.stack([labels.resize((16 * GRID,) * 2, Image.Resampling.NEAREST) for _, labels in frames])
        tokens = detector.trunk(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)[-1]
        maps = [detector.convs[0](tokens), detector.convs[1](tokens), tokens]
        encoded.append({"maps": [x.half() for x in maps], "labels": torch.from_numpy(labels), "kinds": kinds})
    return encoded


def window(x: Tensor, corner: tuple[int, int], cells: int) -> Tensor:
    scale = x.shape[-1] // GRID
    top, left = (scale * at for at in corner)
    return x[..., top : top + scale * cells, left : left + scale * cells]


def crops(masks: Tensor, cells: int) -> list[tuple[int, int]]:
    """A corner for each frame. Now and then the crop looks away, so that the object is gone and comes back elsewhere."""
    centre = masks.any(0).nonzero().float().mean(0) / 4
    top, left = (min(max(round(at - cells / 2 + random.uniform(-3, 3)), 0), GRID - cells) for at in centre.tolist())
    lefts = [left] * FRAMES
    if random.random() < 0.35:
        away = random.randint(1, FRAMES - 1)
        lefts[away] = 0 if centre[1] > GRID / 2 else GRID - cells
        lefts[away + 1 :] = [random.randint(0, GRID - cells)] * (FRAMES - away - 1)
    return [(top, left) for left in lefts]


def sample(data: list[Clip], cells: int) -> tuple[list[list[Tensor]], Tensor, tuple[int, int]]:
    """One object on a prompt frame and on some later ones: the feature maps, its masks, and the first crop's corner."""
    must_hide = random.random() < 0.3
    while True:
        clip = random.choice(data)
        order = list(range(CLIP_FRAMES))[:: random.choice([1, -1])]
        second = random.randint(1, CLIP_FRAMES - FRAMES + 1)
        frames = [order[random.randrange(second)], *order[second : second + FRAMES - 1]]
        [label] = random.choices(range(len(clip["kinds"])), [4 if kind == "car" else 1 for kind in clip["kinds"]])
        coarse = clip["labels"][:, ::4, ::4][frames] == label + 1
        areas = coarse.sum((1, 2))
        if areas[0] < 8 * MIN_AREA or must_hide and areas.min() > areas[0] / 8:
            continue
        places = list(zip(frames, crops(coarse, cells), strict=True))
        masks = torch.stack([window(clip["labels"][at], corner, cells) == label + 1 for at, corner in places])
        if masks[0].sum() > 16 * 4 * MIN_AREA:
            maps = [[window(x[at], corner, cells) for at, corner in places] for x in clip["maps"]]
            return maps, masks.float(), places[0][1]


def prompts(masks: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    """Points and their labels for each of `masks`: one click, a box, or clicks on the object and one beside it."""
    side = masks.shape[-1]

    def click(weights: Tensor) -> Tensor:
        cell = torch.multinomial(weights.flatten(1) + 1e-12, 1)
        return torch.cat([cell % side, cell // side], 1) + torch.rand(len(masks), 2)

    kind = random.random()
    if kind < 0.55:
        points, labels = [click(masks**4)], [1]
    elif kind < 0.8:
        spans = (masks > 0.3).any(-2)[:, 0].float(), (masks > 0.3).any(-1)[:, 0].float()
        low = torch.stack([span.argmax(1) for span in spans], 1)
        high = side - torch.stack([span.flip(1).argmax(1) for span in spans], 1)
        points, labels = [edge + torch.randn(len(masks), 2) for edge in (low, high)], [2, 3]
    else:
        near = F.max_pool2d(masks, 17, 1, 8) * (masks == 0)
        points, labels = [click(masks**4), click(masks**4), click(near)], [1, 1, 0]
    in_pixels = (torch.stack(points, 1) / 4 + corners.flip(1)[:, None]) * SIDE / GRID
    return in_pixels, torch.tensor(labels).expand(len(masks), -1)


def blur(masks: Tensor) -> Tensor:
    """True masks as the tracker might have predicted them: a little off, with soft edges."""
    shifted = masks.roll((random.randint(-2, 2), random.randint(-2, 2)), (-2, -1))
    coarse = F.avg_pool2d(shifted, random.choice([4, 4, 8]))
    return F.interpolate((coarse - 0.5) * random.uniform(8, 24), masks.shape[-2:], mode="bilinear").sigmoid()


class Step:
    """One batch's loss. Memories are made of the true masks, so that an early mistake does not spoil what follows."""

    def __init__(self, tracker: Any, neck: Any, data: list[Clip], cells: int) -> None:
        maps, masks, corners = zip(*(sample(data, cells) for _ in range(OBJECTS)), strict=True)
        fine, middle, tokens = (
            torch.stack([one[level][frame] for frame in range(FRAMES) for one in maps]).float() for level in range(3)
        )
        decoder = tracker.sam_mask_decoder
        self.tracker, self.coarse, self.fine = (
            tracker,
            neck[2](tokens),
            [decoder.conv_s0(fine), decoder.conv_s1(middle)],
        )
        self.masks = torch.stack(masks, 1).flatten(0, 1)[:, None]  # rows go frame by frame
        self.targets = F.avg_pool2d(self.masks, 4)
        self.present = self.targets.sum((1, 2, 3)) >= MIN_AREA
        self.corners = torch.tensor(corners).repeat(FRAMES, 1)
        self.loss = torch.zeros(())
        self.scores: dict[str, list[float]] = defaultdict(list)

        def cropped(x: Tensor) -> Tensor:
            return torch.cat([window(x, corner, cells) for corner in corners])

        whole = torch.zeros(1, 1, GRID, GRID)
        self.places = cropped(tracker.sam_prompt_encoder.get_dense_pe()).repeat(FRAMES, 1, 1, 1)
        self.image_sines, self.memory_sines = (
            cropped(PositionEmbeddingSine(width)(whole)).flatten(2).permute(2, 0, 1)
            for width in (tracker.hidden_dim, tracker.mem_dim)
        )

    def decode(
        self, name: str, rows: Tensor, image: Tensor, points: Any = None, earlier: Tensor | None = None
    ) -> Tensor:
        """Adds the loss of the masks at `rows`, and returns their tokens."""
        encoder, decoder = self.tracker.sam_prompt_encoder, self.tracker.sam_mask_decoder
        points = points or (torch.zeros(len(rows), 1, 2), -torch.ones(len(rows), 1))
        dense = encoder.no_mask_embed.weight[..., None, None] if earlier is None else encoder.mask_downscaling(earlier)
        # The decoder takes one map of positions for the whole batch, and each crop has its own.
        hook = decoder.transformer.register_forward_pre_hook(lambda _, given: (given[0], self.places[rows], given[2]))
        sparse, fine = encoder._embed_points(*points, pad=True), [x[rows] for x in self.fine]
        logits, ious, tokens, presence = decoder.predict_masks(image, self.places[:1], sparse, dense, False, fine)
        hook.remove()
        targets, present = self.targets[rows].expand_as(logits), self.present[rows].float()
        soft, hard, area = logits.sigmoid(), (logits > 0).float(), targets.sum((2, 3))
        dice = 1 - 2 * (soft * targets).sum((2, 3)) / (soft.sum((2, 3)) + area + 1)
        shared = (hard * targets).sum((2, 3))
        truth = shared / (hard.sum((2, 3)) + area - shared + 1e-3)
        loss = 5 * F.binary_cross_entropy_with_logits(logits, targets) + (dice * present[:, None]).mean()
        loss += 0.5 * F.mse_loss(ious, truth) + F.binary_cross_entropy_with_logits(presence[:, 0], present)
        self.loss = self.loss + loss * (0.2 if name == "mask" else 1)
        self.scores[name] += truth[present > 0, 1].tolist()
        self.scores["absent"] += (presence[present == 0, 0] <= 0).tolist()
        return tokens

    def prompt(self) -> Tensor:
        """Trains every kind of prompt, and returns the pointers of one kind for the first frame."""
        rows, first = self.present.nonzero()[:, 0][: 3 * OBJECTS], torch.arange(OBJECTS)
        wrong = self.targets[rows].roll(random.randint(-12, 12), -1) * 20 - 10 if random.random() < 0.15 else None
        image = self.coarse[rows] + self.tracker.no_mem_embed[0, 0, :, None, None]
        tokens = self.decode("click", rows, image, prompts(self.targets[rows], self.corners[rows]), wrong)[first]
        if random.random() < 0.4:
            tokens = self.decode(
                "mask", first, self.coarse[first], None, self.tracker.mask_downsample(self.masks[first])
            )
        return self.tracker.obj_ptr_proj(tokens[:, random.randrange(4)])

    def run(self) -> Tensor:
        tracker, pointers = self.tracker, [self.prompt()]
        past = (FRAMES - 1) * OBJECTS
        is_kept = self.present[:past] & ((torch.rand(past) > 0.1) | (torch.arange(past) < OBJECTS))
        masks = torch.cat([self.masks[:OBJECTS], blur(self.masks[OBJECTS:past])]) * is_kept[:, None, None, None]
        encoded = tracker.maskmem_backbone(self.coarse[:past], masks * 20 - 10, True)["vision_features"]
        memories = (encoded.flatten(2).permute(2, 0, 1) + ~is_kept[:, None] * tracker.no_obj_embed_spatial).split(OBJECTS, 1)  # fmt: skip
        for frame in range(1, FRAMES):
            rows = torch.arange(OBJECTS) + frame * OBJECTS
            ages = [6, *random.sample(range(1, 6), max(frame - 2, 0)), 0][:frame]
            distances = [random.randint(frame, 30), *(random.randint(1, 1 + 3 * age) for age in ages[1:])]
            parts = tracker.hidden_dim // tracker.mem_dim
            with upstream_tracker.without_cuda():
                times = tracker._get_tpos_enc(distances, "cpu", 16).repeat_interleave(parts, 0)
            split = torch.stack(pointers).unflatten(2, (parts, -1)).transpose(1, 2).flatten(0, 1)
            places = [self.memory_sines + tracker.maskmem_tpos_enc[age] for age in ages]
            image = tracker.transformer.encoder(
                src=self.coarse[rows].flatten(2).permute(2, 0, 1), src_pos=self.image_sines,
                prompt=torch.cat([*memories[:frame], split]), num_obj_ptr_tokens=len(split),
                prompt_pos=torch.cat([*places, times[:, None].expand_as(split)]),
            )["memory"].permute(1, 2, 0).reshape_as(self.coarse[rows])  # fmt: skip
            pointer = tracker.obj_ptr_proj(self.decode(f"frame {frame}", rows, image)[:, random.randint(1, 3)])
            pointers.append(torch.where(self.present[rows, None], pointer, tracker.no_obj_ptr))
        return self.loss


def initialise(tracker: Any, neck: Any) -> None:
    """Starts each attention where it would have to get to: looking nearby."""
    for layer in tracker.transformer.encoder.layers:
        for attention in (layer.self_attn, layer.cross_attn_image):
            for projection in (attention.q_proj, attention.k_proj):
                # Equal vectors that RoPE has turned agree best at the same place.
                projection.bias.view(2, -1, 2)[:, 1:5, 0] = 3.5
    for name, attention in tracker.sam_mask_decoder.transformer.named_modules():
        if name.endswith(("to_image", "to_token")):
            attention.k_proj.weight.copy_(torch.nn.init.orthogonal_(attention.q_proj.weight, 1.4))
    for token in (tracker.sam_mask_decoder.mask_tokens, *tracker.sam_prompt_encoder.point_embeddings):
        token.weight.mul_(0.3)
    tracker.sam_prompt_encoder.no_mask_embed.weight.zero_()
    # The detector's coarse features would drown the positions, and its fine ones be drowned.
    neck[2].conv_3x3.weight.mul_(0.4)
    tracker.sam_mask_decoder.conv_s0.weight.mul_(3)
    for block in tracker.maskmem_backbone.fuser.layers:
        block.gamma.fill_(0.3)
    tracker.maskmem_backbone.mask_downsampler.encoder[-1].weight.mul_(3)


def orthogonal(update: Tensor) -> Tensor:
    """Muon's Newton-Schulz steps, which bring every singular value near to one."""
    x = update.flatten(1) / (update.norm() + 1e-9)
    is_tall = x.shape[0] > x.shape[1]
    x = x.T if is_tall else x
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return (x.T if is_tall else x).reshape_as(update) * max(x.shape) ** 0.5


def train(tracker: Any, neck: Any, data: list[Clip], seconds: float, out: Path) -> None:
    # Random filters describe a mask well enough, and learning them would take a quarter of the time.
    tracker.maskmem_backbone.mask_downsampler.encoder[:-1].requires_grad_(False)
    learned = [p for p in (*tracker.parameters(), *neck[2].parameters()) if p.requires_grad]
    matrices = {p: torch.zeros_like(p) for p in learned if p.dim() > 1 and min(len(p), p[0].numel()) >= 16}
    adam = torch.optim.Adam([p for p in learned if p not in matrices], betas=(0.9, 0.98), foreach=True)
    scores: dict[str, list[float]] = defaultdict(list)
    started, steps = time.process_time(), 0
    while (share := (time.process_time() - started) / seconds) < 1:
        steps += 1
        rate = RATE * min(steps / 20, 1, (1 - share) / 0.8 + 0.02)
        adam.param_groups[0]["lr"] = 4 * rate
        with torch.enable_grad():
            step = Step(tracker, neck, data, CROP if share < CROPPED_SHARE else GRID)
            step.run().backward()
        torch.nn.utils.clip_grad_norm_(learned, 2)
        adam.step()
        for p, momentum in matrices.items():
            if p.grad is not None:
                p -= rate * 0.3 * orthogonal(p.grad.lerp(momentum.lerp_(p.grad, 0.1), 0.9))
        for p in learned:
            p.grad = None
        for name, values in step.scores.items():
            scores[name] += values
        if steps % 50 == 0:
            print(
                steps, f"{share:.0%}", *(f"{name} {np.mean(v):.3f}" for name, v in sorted(scores.items())), flush=True
            )
            scores.clear()
            save(tracker, neck, out)
    save(tracker, neck, out)


def save(tracker: Any, neck: Any, out: Path) -> None:
    hub = upstream_tracker.to_hub(upstream_tracker.named(tracker, neck))
    save_file({name: value.bfloat16().contiguous() for name, value in hub.items()}, out, {"format": "pt"})


def main(cache: Path, out: Path, seconds: float, start: str | None) -> None:
    torch.manual_seed(0)
    random.seed(start or 0)
    detector = goldens.load(CRATE / "mini").backbone.vision_backbone
    if not cache.exists():
        torch.save(encode_clips(detector), cache)
    vision = Sam3VideoConfig.from_pretrained(CRATE / "mini").detector_config.vision_config
    sizes = json.loads((CRATE / "mini-tracker/config.json").read_text())["tracker_config"]
    tracker = upstream_tracker.build(Sam3TrackerVideoConfig(vision_config=vision.to_dict(), **sizes))
    tracker.maskmem_backbone.mask_downsampler.interpol_size = None
    neck = upstream_tracker.build_neck(vision)
    neck.load_state_dict(detector.convs.state_dict())
    if start:
        upstream_tracker.fill(upstream_tracker.named(tracker, neck), load_file(start))
    else:
        initialise(tracker, neck)
    train(tracker, neck, torch.load(cache, mmap=True), seconds, out)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.set_flush_denormal(True)
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), sys.argv[4] if sys.argv[4:] else None)
