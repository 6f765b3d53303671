"""Draw pictures whose alpha is exact: hair, fur, leaves, wires, mesh, holes, blur and hard edges.

    python scripts/draw_mattes.py PHOTOS OUT [--numbers 0 600] [--kinds hard,fur,…] [--seed 0]

PHOTOS is a dataset with images/ and masks/, from which subjects and backgrounds are taken.
OUT becomes such a dataset too, with the alpha as its masks, so `saliency train` can read it.
A picture depends only on its kind, its number and the seed. Those that exist are not drawn again.
"""

import argparse
import string
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from draw_pictures import emptied
from PIL import Image
from strokes import blurred, curves, draw

from saliency_core.regions.scaling import resize

T = TypeVar("T")
KINDS = ("hard", "fur", "hair", "hard", "plant", "wires", "hard", "hair", "fur", "holes", "hard")
"""In turn. Hard edges are as common as hair and fur, so that a line behind one is left alone.
`sleek` and `bush` are further kinds."""


class Scene:
    """One picture. Its subject is a premultiplied RGBA layer, which each method adds to."""

    def __init__(self, photos: Sequence[Path], seed: Sequence[int]) -> None:
        self.photos, self.random = photos, np.random.default_rng(seed)
        side, ratio = self.between(380, 680), self.between(0.85, 1.25)
        self.shape = round(side / ratio), round(side * ratio)
        self.layer = np.zeros((*self.shape, 4), np.float32)
        self.plain, self.wash = 0.25, 0.0
        """The chance of a plain wall behind, and how much of all colour is washed out."""

    def hard(self) -> None:
        """A subject with a clean outline, often with a light or dark rim, as a glossy thing has."""
        self.body()
        self.rims()

    def rims(self) -> None:
        alpha = self.layer[..., 3:]
        for _ in range(self.pick([0, 1, 1, 2])):
            depth = cv2.distanceTransform((alpha[..., 0] > 0.5).view(np.uint8), cv2.DIST_L2, 5)
            rim = (self.between(1.5, 14) - depth).clip(0, 1) * self.noise(60).clip(0, 1)
            rim = blurred(rim, self.between(0.5, 2))[..., None] * self.random.uniform(0.4, 1)
            self.layer[..., :3] += rim * (
                self.pick([0.03, 0.6, 0.95]) * alpha - self.layer[..., :3]
            )

    def sleek(self) -> None:
        """A subject with long, even edges, as a machine has, often as grey as what is behind."""
        self.body()
        smooth = blurred(self.layer[..., 3], self.between(5, 16))
        slope = np.hypot(*np.gradient(smooth)) + 1e-4
        self.layer *= ((smooth - 0.72) / slope + 0.5).clip(0, 1)[..., None]
        self.rims()
        self.wash, self.plain = self.pick([0, 0.6, 0.9]), 0.6

    def bush(self) -> None:
        """A plant so dense that a map fills its gaps."""
        self.plant(density=3)

    def fur(self) -> None:
        """Short hairs in tufts, over the subject as well as around it."""
        colours, length = self.body(), self.between(4, 30)
        for _ in range(self.pick([1, 2])):
            tufts = int(self.between(5000, 30000) / length)
            self.locks(colours, tufts, self.pick([2, 5, 9]), length, self.between(1, 4), 45)
        if self.chance(0.5):
            self.locks(colours, self.pick([6, 20, 60]), 1, self.between(20, 110), 1, 8)

    def hair(self) -> None:
        """Long locks on a part of the subject, and stray hairs."""
        colours = self.body()
        for _ in range(self.pick([1, 2])):
            if self.chance(0.65):
                tone = self.colour() if self.chance(0.3) else self.hair_colour()
                colours = 0.15 * colours + 0.85 * tone
            length, strands = self.between(30, 190), self.pick([4, 10, 25, 50])
            locks = int(self.between(500, 3500) / strands)
            self.locks(colours, locks, strands, length, self.between(2, 10), 70, patch=True)
            self.locks(colours, self.pick([10, 40, 120]), 1, length, 1, 12)

    def plant(self, density: float = 1) -> None:
        """Twigs with leaves or petals, on a small subject that serves as the pot."""
        self.body(self.random.uniform(0.3, 0.6))
        normal, uniform, size = self.random.normal, self.random.uniform, min(self.shape)
        count, leaf = int(self.between(8, 45)), self.between(10, 80)
        root = np.argwhere(self.layer[..., 3] > 0.5).mean(axis=0)[::-1]
        headings = normal(-np.pi / 2, self.between(0.5, 1.5), count)
        lengths, turns = size * uniform(0.2, 0.6, count), normal(0, 0.15, (count, 12))
        twigs = curves(root + normal(0, size / 25, (count, 2)), headings, lengths, turns)
        green = uniform([0.05, 0.2, 0], [0.4, 0.55, 0.25]) if self.chance(0.7) else self.colour()
        draw(self.layer, twigs, np.linspace(self.between(2, 8), 1, 13), green * 0.6, 0.4)
        for tone in [green, self.colour()][: self.pick([1, 2])]:
            slim = self.between(0.1, 0.6)
            count = int(min(density * self.between(0.06, 0.35) * size**2 / (slim * leaf**2), 1200))
            starts = self.random.choice(twigs[:, 4:].reshape(-1, 2), count)
            lengths, turns = leaf * uniform(0.5, 1.4, count), normal(0, 0.1, (count, 8))
            blades = curves(starts, uniform(0, 7, count), lengths, turns)
            widths = slim * lengths[:, None] * np.sin(np.linspace(0.05, 3.1, 9)) ** 1.3
            tones = tone * np.exp(normal(0, 0.4, (count, 1)) + normal(0, 0.1, (count, 3)))
            draw(self.layer, blades, widths, tones, uniform(0, 0.5))
        self.layer[..., :3] *= np.exp(0.15 * self.noise(5) + 0.2 * self.noise(50))[..., None]

    def wires(self) -> None:
        """Aerials and loops, with a spoked wheel, a piece of mesh or a tangle."""
        colours = self.body(self.random.uniform(0.6, 0.9))
        count = self.pick([3, 6, 14])
        starts, headings = self.roots(count, 4)
        turns = self.random.normal(0, self.pick([0, 0.02, 0.2]), (count, 1)).repeat(20, axis=1)
        rods = curves(starts, headings, self.random.uniform(25, 170, count), turns)
        widths = np.exp(self.random.uniform(0, 2, (count, 1)))
        draw(self.layer, rods, widths, colours[*starts.astype(int).T[::-1]], 0.4)
        self.pick([self.wheel, self.mesh, self.tangle])(starts[0], self.between(50, 170))

    def wheel(self, centre: np.ndarray, radius: float) -> None:
        angles = np.linspace(0, 2 * np.pi, 61)
        rim = centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        ends = rim[:: self.pick([2, 3, 5, 10])]
        spokes = np.linspace(np.broadcast_to(centre, ends.shape), ends, 9, axis=1)
        draw(self.layer, spokes, self.between(0.8, 5), self.colour(), 0.4)
        draw(self.layer, rim[None], self.between(5, 18), self.colour() * 0.5, 0.4)

    def mesh(self, centre: np.ndarray, radius: float) -> None:
        steps = np.linspace(-radius, radius, int(2 * radius / self.between(7, 28)))
        slant = np.eye(2) + self.random.normal(0, 0.3, (2, 2))
        knots = np.stack(np.meshgrid(steps, steps), axis=2) @ slant + centre
        lines, colour = np.concatenate([knots, knots.swapaxes(0, 1)]), self.colour()
        draw(self.layer, lines, self.between(0.8, 4), colour, 0.3)
        draw(self.layer, lines[[0, len(steps) - 1, len(steps), -1]], 6, colour, 0.3)

    def tangle(self, centre: np.ndarray, radius: float) -> None:
        count, uniform = self.pick([12, 25, 50]), self.random.uniform
        starts = centre + self.random.normal(0, radius / 2.5, (count, 2))
        turns = uniform(0.15, 0.3, (count, 1)).repeat(24, axis=1)
        loops = curves(starts, uniform(0, 7, count), uniform(2, 4, count) * radius, turns)
        tones = self.colour() * np.linspace(0.4, 1.2, count)[:, None]
        draw(self.layer, loops, self.between(3, 14), tones, 0.5)

    def holes(self) -> None:
        """A subject with gaps, slits and notches, through which the background shows."""
        self.hard()
        gaps, count = np.zeros_like(self.layer), self.pick([5, 15, 40])
        starts, headings = self.roots(count, self.pick([10, 80]))
        lengths = self.random.uniform(8, 90, count)
        slits = curves(starts, headings + np.pi, lengths, self.random.normal(0, 0.2, (count, 6)))
        widths = self.random.uniform(0.05, 0.4, (count, 1)) * lengths[:, None]
        draw(gaps, slits, widths * np.sin(np.linspace(self.pick([0.1, 1.5]), 3.1, 7)), np.ones(3))
        self.layer *= 1 - gaps[..., 3:]

    def body(self, size: float = 1) -> np.ndarray:
        """Put a photo's subject in the layer, and return its colours spread over the picture."""
        pixels, mask = self.photo(0.1, 0.6)
        # A mask is a pixel or two off, and the old background must not come along.
        mask = cv2.erode(mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
        left, top, wide, tall = cv2.boundingRect(mask)
        scale = min(self.shape[0] / tall, self.shape[1] / wide) * self.random.uniform(0.65, 1.05)
        centre, scale = (left + wide / 2, top + tall / 2), min(scale * size, 2.6)
        move = cv2.getRotationMatrix2D(centre, self.random.normal(0, 6), scale)
        move[:, 2] += (
            np.multiply(self.shape[::-1], self.random.uniform(0.45, [0.55, 0.65])) - centre
        )
        smooth = blurred(mask.astype(np.float32), self.between(0.9, 2.5))
        alpha = cv2.warpAffine(smooth, move, self.shape[::-1], flags=cv2.INTER_CUBIC)
        slope = np.hypot(*np.gradient(alpha)) + 1e-3
        alpha = ((alpha - 0.5) / slope + 0.5).clip(0, 1)[..., None]
        flags = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REFLECT}
        colours = cv2.warpAffine(pixels, move, self.shape[::-1], **flags) / np.float32(255)
        # Enlarging took the grain away, and a network would tell the subject by that.
        colours *= 1 + self.between(0.005, 0.06) * self.noise(self.between(1, 2.5))[..., None]
        self.layer = np.dstack([colours.clip(0, 1) * alpha, alpha]).astype(np.float32)
        spread = blurred(self.layer, 2) + 1e-3 * cv2.blur(self.layer, (41, 41))
        return spread[..., :3] / np.maximum(spread[..., 3:], 1e-9)

    def locks(
        self,
        colours: np.ndarray,
        count: int,
        strands: int,
        length: float,
        spread: float,
        depth: float,
        patch: bool = False,
    ) -> None:
        """Grow `count` locks of so many strands, from up to `depth` pixels inside the outline."""
        normal, uniform, steps = self.random.normal, self.random.uniform, 5 + int(length / 8)
        starts, headings = self.roots(count, depth, patch)
        places = tuple(starts.astype(int).T[::-1])
        pull = self.pick([0, 0.6, 1.5]) * np.exp(1j * self.pick([np.pi / 2, uniform(0, 7)]))
        headings = np.angle(np.exp(1j * headings) + pull) + uniform(0, 0.6) * self.noise(40)[places]
        headings += normal(0, self.between(0.05, 0.6), count)
        curl = self.between(0.2, 2.5) / steps
        waves = np.sin(np.linspace(0, uniform(2, 14), steps) + uniform(0, 7, (count, 1)))
        turns = curl * (normal(0, 1, (count, 1)) + uniform(0, 3) * waves)
        lengths = length * np.exp(0.3 * self.noise(50)[places] + normal(0, 0.25, count))
        tones = colours[places] * np.exp(normal(0, self.between(0.04, 0.25), (count, 1)))
        starts, headings, lengths, turns, tones = (
            x.repeat(strands, axis=0) for x in (starts, headings, lengths, turns, tones)
        )
        count *= strands
        points = curves(
            starts + normal(0, spread, (count, 2)),
            headings + normal(0, self.between(0.02, 0.2), count),
            lengths * uniform(0.5, 1.1, count),
            turns + normal(0, curl / 2 + 0.02, turns.shape),
        )
        widths = self.between(0.35, 1.6) * uniform(0.5, 1.4, (count, 1))
        tones = tones * np.exp(normal(0.05, self.between(0.05, 0.3), (count, 1)))
        draw(self.layer, points, widths * np.linspace(1.2, 0.35, steps + 1), tones)

    def roots(self, count: int, depth: float, patch: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return places inside the subject, most near its outline, and the way out from each."""
        inside = (self.layer[..., 3] > 0.9).view(np.uint8)
        distance = cv2.distanceTransform(inside, cv2.DIST_L2, 5)
        ys, xs = np.nonzero(inside)
        weights = np.exp(-3 * distance[ys, xs].astype(float) / depth)
        if patch or self.chance(0.4):
            weights *= np.exp(2.5 * self.noise(220)[ys, xs])
        chosen = self.random.choice(len(ys), count, p=weights / weights.sum())
        ys, xs = ys[chosen], xs[chosen]
        down, across = np.gradient(cv2.blur(distance, (25, 25)))
        return np.stack([xs, ys], axis=1) + 0.0, np.arctan2(-down[ys, xs], -across[ys, xs])

    def background(self) -> np.ndarray:
        """A photo without its subject or a plain wall, often with lines, writing and a shadow."""
        pixels, mask = self.photo(0, 0.15)
        zoom = self.pick([1, 1.4, 2, 2.5])
        pixels = cv2.resize(emptied(pixels, mask), None, None, zoom, zoom, cv2.INTER_CUBIC)
        pixels = np.pad(pixels, [(0, self.shape[0]), (0, self.shape[1]), (0, 0)], "symmetric")
        behind = pixels[: self.shape[0], : self.shape[1]] / np.float32(255)
        if is_plain := self.chance(self.plain):
            wall = self.colour() if self.chance(0.4) else self.random.uniform(0.55, 1)
            behind += self.random.uniform(0.85, 1) * (wall - behind)
        if self.chance(0.7 if is_plain else 0.35):
            behind = self.cluttered(behind)
        if self.chance(0.4):
            behind = blurred(behind, self.between(0.6, 5))
        if self.chance(0.35):
            shadow = np.roll(self.layer[..., 3], self.random.integers([2, -15], [25, 15]), (0, 1))
            shadow = blurred(shadow, self.between(2, 12)) * np.linspace(0, 1, len(shadow))[:, None]
            behind *= 1 - self.random.uniform(0.4, 1) * shadow[..., None]
        return behind

    def cluttered(self, behind: np.ndarray) -> np.ndarray:
        layer, uniform = np.dstack([behind, behind[..., :1]]), self.random.uniform
        count, size = self.pick([4, 12, 40]), max(self.shape)
        headings = self.random.normal(self.pick([0, 1.57, uniform(0, 3)]), self.pick([0, 1]), count)
        turns = self.random.normal(0, self.pick([0, 0.02]), (count, 1)).repeat(40, axis=1)
        lines = curves(uniform(-0.3, 1, (count, 2)) * size, headings, np.full(count, size), turns)
        widths = self.between(0.5, 8) * np.exp(self.random.normal(0, 0.6, (count, 1)))
        draw(layer, lines, widths, self.colour() * uniform(0.5, 1.3, (count, 1)))
        ink = np.zeros(self.shape, np.uint8)
        for _ in range(self.pick([0, 1, 3])):
            word = "".join(self.random.choice(list(string.ascii_uppercase), 9))
            place = int(uniform(0, size / 3)), int(uniform(0.2, 0.8) * self.shape[0])
            scale, thickness = self.between(1, 5), int(self.between(2, 18))
            cv2.putText(
                ink, word, place, cv2.FONT_HERSHEY_DUPLEX, scale, 255, thickness, cv2.LINE_AA
            )
        behind = layer[..., :3]
        behind += ink[..., None] / np.float32(255) * (self.colour() * 0.6 - behind)
        return np.ascontiguousarray(behind)

    def photographed(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the picture and its alpha as uint8, after a lens's blur and a sensor's noise."""
        behind, gamma = self.background().clip(0, 1), self.pick([1, 1.5, 2.2])
        alpha = self.layer[..., 3:]
        colours = (self.layer[..., :3] / np.maximum(alpha, 1e-6)).clip(0, 1)
        layer = blurred(np.dstack([colours**gamma * alpha, alpha]), self.between(0.3, 0.9))
        if self.chance(0.3):
            streak = int(self.between(2, 6)) * 2 + 1
            soft = self.pick([blurred(layer, self.between(1, 3)), cv2.blur(layer, (streak, 1))])
            layer += (soft - layer) * (self.noise(250) + 0.5).clip(0, 1)[..., None]
        alpha = layer[..., 3]
        picture = layer[..., :3] + blurred(behind, 0.45) ** gamma * (1 - alpha[..., None])
        picture = picture.clip(0, 1) ** (1 / gamma)
        picture += self.wash * (picture.mean(axis=2, keepdims=True) - picture)
        if self.chance(0.3):  # Cameras sharpen, which leaves a halo beside each edge.
            picture += self.between(0.2, 1) * (picture - blurred(picture, self.between(0.7, 1.5)))
        picture += self.between(0.001, 0.012) * self.random.standard_normal(picture.shape, "f")
        return _as_bytes(picture), _as_bytes(alpha)

    def photo(self, least: float, most: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a photo and its mask, where the subject's share lies between these."""
        for index in self.random.permutation(len(self.photos)):
            path = self.photos[index]
            mask = np.asarray(Image.open(path.parents[1] / f"masks/{path.stem}.png").convert("L"))
            if least <= (mask > 128).mean() <= most:
                return np.asarray(Image.open(path).convert("RGB")), mask > 128
        raise SystemExit(f"No photo's subject covers between {least:.0%} and {most:.0%} of it.")

    def noise(self, size: float) -> np.ndarray:
        """Return smooth noise of about unit variance, whose blobs are `size` pixels across."""
        coarse = self.random.standard_normal([int(side / size) + 2 for side in self.shape], "f")
        return resize(coarse, *self.shape) * 1.4

    def colour(self) -> np.ndarray:
        grey = self.random.uniform(0.05, 0.95)
        return grey + self.random.random() ** 0.5 * (self.random.random(3) - grey)

    def hair_colour(self) -> np.ndarray:
        return self.between(0.06, 0.95) * np.array([1, 0.75, 0.5]) ** self.random.uniform(0, 1.4)

    def between(self, low: float, high: float) -> float:
        """Return a random size, uniform in its logarithm."""
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.random.integers(len(choices))]


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values.clip(0, 1) * 255).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--numbers", type=int, nargs=2, default=(0, 600), metavar=("FIRST", "END"))
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    photos = sorted((given.photos / "images").iterdir())
    for folder in ("images", "masks"):
        (given.out / folder).mkdir(parents=True, exist_ok=True)
    for number in range(*given.numbers):
        kind = given.kinds[number % len(given.kinds)]
        if (mask := given.out / f"masks/{number:05d}-{kind}.png").exists():
            continue
        scene = Scene(photos, (given.seed, number))
        getattr(scene, kind)()
        pixels, alpha = scene.photographed()
        quality = {"quality": scene.pick([75, 85, 92, 98]), "subsampling": scene.pick([0, 2])}
        Image.fromarray(pixels).save(given.out / f"images/{mask.stem}.jpg", **quality)
        Image.fromarray(alpha).save(mask, compress_level=1)


if __name__ == "__main__":
    main()
