"""Drawn streets in motion, with exact masks: the world that mini's tracker knows."""

import random
from dataclasses import dataclass

from PIL import Image, ImageDraw

import scenes

SIZES = [(576, 360), (512, 384), (600, 338), (420, 420)]
TOP_SPEEDS = {"car": 0.035, "person": 0.012, "cloud": 0.005}  # in widths of the image, for each frame


@dataclass
class Thing:
    kind: str
    parts: list[scenes.Part]
    box: list[float]  # x, y, width and height at time 0
    speed: float  # pixels a frame, to the right


def invent(rng: random.Random, kind: str, size: tuple[int, int], horizon: float) -> Thing:
    width, height = size
    foot, tall, aspect = scenes.placement(rng, kind, horizon)
    w, h = tall * height * aspect, tall * height
    paint = scenes.jitter(rng, rng.choice(list(scenes.COLOURS.values())))
    box = [rng.uniform(-0.5 * w, width - 0.5 * w), foot * height - h, w, h]
    return Thing(kind, scenes.parts(rng, kind, paint), box, rng.uniform(-1, 1) * TOP_SPEEDS.get(kind, 0) * width)


def screen(rng: random.Random, hidden: Thing) -> Thing:
    """A tree or a house that covers all or most of `hidden` at time 0."""
    x, y, w, h = hidden.box
    kind = rng.choice(["tree", "tree", "house"])
    wide = w * rng.uniform(0.8, 1.5)
    tall = max(wide * rng.uniform(1, 1.5), 2 * h)
    box = [x + (w - wide) / 2, y + h / 2 - tall * rng.uniform(0.45, 0.6), wide, tall]
    return Thing(kind, scenes.parts(rng, kind, scenes.jitter(rng, rng.choice(list(scenes.COLOURS.values())))), box, 0)


def draw(seed: int, times: list[int]) -> tuple[list[tuple[Image.Image, Image.Image]], list[str]]:
    """The picture and the labels at each of `times`, and the kind of each label from 1 on."""
    rng = random.Random(seed)
    size, horizon = rng.choice(SIZES), rng.uniform(0.42, 0.55)
    backdrop = scenes.backdrop(rng, *size, horizon)
    things: list[Thing] = []
    for kind in scenes.KINDS:
        for _ in range(rng.randint(2, 4) if kind == "car" else rng.randint(0, 2)):
            thing = invent(rng, kind, size, horizon)
            if all(scenes.overlap(tuple(thing.box), tuple(other.box)) < 0.3 for other in things):
                things.append(thing)
    cars = [thing for thing in things if thing.kind == "car"]
    if cars and rng.random() < 0.6:
        fastest = max(cars, key=lambda car: abs(car.speed))
        things.append(screen(rng, fastest))
    things.sort(key=lambda thing: thing.box[1] + thing.box[3])
    pan = [rng.choice([0, 0, rng.uniform(-0.01, 0.01)]) * side for side in size]
    frames = []
    for time in times:
        image, labels = backdrop.copy(), Image.new("L", size)
        for label, thing in enumerate(things, 1):
            x, y, w, h = thing.box
            corner = x + (thing.speed + pan[0]) * time, y + pan[1] * time
            for shape, unit, fill in thing.parts:
                points = [corner[i % 2] + value * (w, h)[i % 2] for i, value in enumerate(unit)]
                getattr(ImageDraw.Draw(image), shape)(points, fill=fill)
                getattr(ImageDraw.Draw(labels), shape)(points, fill=label)
        frames.append((image, labels))
    return frames, [thing.kind for thing in things]
