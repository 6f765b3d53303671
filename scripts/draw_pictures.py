"""Pictures of the kinds that DUTS lacks, with their masks, for training the shipped models.

    python scripts/draw_pictures.py PHOTOS FLOWERS FONTS OUT [--scale 0.1] [--seed 1]

PHOTOS and FLOWERS are datasets with images/ and masks/. FONTS is a folder of TrueType fonts.
"""

import argparse
import string
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from saliency_core.regions.scaling import resize

SHAPES = [(300, 400), (267, 400), (400, 300), (350, 350), (225, 400)]
FINE = 2
"""Shapes are drawn this much larger, and then shrunk, for smooth edges."""


class Studio:
    def __init__(self, photos, flowers, fonts, seed):
        self.random = np.random.default_rng(seed)
        self.photos, self.flowers = (sorted((x / "images").iterdir()) for x in (photos, flowers))
        self.fonts = sorted(fonts.rglob("*.ttf"))

    def small(self):
        """A photo among mirror images of its own background."""
        pixels, mask = self.whole_subject()
        height, width = mask.shape
        scale = self.random.uniform(0.28, 0.62)
        size = round(height * scale), round(width * scale)
        pixels, alpha = resize(pixels, *size), resize(mask.astype(np.float32), *size)
        top, left = (self.inside(0, spare) for spare in (height - size[0], width - size[1]))
        padding = (top, height - size[0] - top), (left, width - size[1] - left)
        canvas = np.pad(emptied(pixels, alpha > 0), (*padding, (0, 0)), mode="symmetric")
        canvas[top : top + size[0], left : left + size[1]] = pixels
        return canvas, np.pad(alpha, padding)

    def product(self):
        """A subject on a plain ground, with a shadow, and often with writing behind it."""
        pixels, mask = self.whole_subject()
        canvas = self.plain(mask.shape)
        if self.random.random() < 0.6:
            canvas = over(canvas, self.colour_on(canvas), self.writing(mask.shape, anywhere=True))
        alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.6)
        shadow = np.roll(alpha, self.random.integers([2, -12], [16, 12]), (0, 1))
        shadow = cv2.GaussianBlur(shadow, (0, 0), self.random.uniform(3, 12))
        return over(over(canvas, 0, shadow * self.random.uniform(0, 0.6)), pixels, alpha), alpha

    def captioned(self):
        """Beside a real subject, writing is background."""
        pixels, mask = self.whole_subject()
        ink = self.writing(mask.shape, anywhere=True) * ~mask * self.random.uniform(0.5, 1)
        return over(pixels, self.colour_on(pixels), ink), mask

    def lettering(self):
        """Words or a logo on a plain ground. Every part is the subject."""
        shape = self.pick(SHAPES)
        canvas, alpha = self.plain(shape), np.zeros(shape, np.float32)
        parts = [self.writing(shape)] if self.random.random() < 0.85 else []
        if not parts or self.random.random() < 0.5:
            parts += [self.emblem(shape) for _ in range(self.random.integers(1, 4))]
        ground = canvas
        for part in parts:
            canvas, alpha = over(canvas, self.colour_on(ground), part), np.maximum(alpha, part)
        return canvas, alpha

    def plant(self):
        """Stems and leaves cut from real foliage, often with flowers and a pot."""
        shape, random = self.pick(SHAPES), self.random
        height, width = (FINE * side for side in shape)
        canvas = resize(self.scenery(shape), height, width)
        alpha = np.zeros((height, width), np.uint8)
        foliage = resize(self.foliage(), height, width) * random.uniform(0.8, 1.4)
        root = np.array([width * random.uniform(0.35, 0.65), height * random.uniform(0.65, 1.05)])
        reach, spread = root[1] * random.uniform(0.65, 1), random.uniform(0.35, 0.85)
        leaf, slim = reach * np.exp(random.uniform(-3.2, -1.3)), random.uniform(0.2, 0.7)
        light, tips = np.zeros((height, width), np.float32), []
        for _ in range(random.integers(6, 30)):
            angle = random.normal(0, spread) * np.linspace(0.4, 1.2, 12).clip(-2, 2)
            steps = np.column_stack([np.sin(angle), -np.cos(angle)]) * random.uniform(0.5, 1)
            stem = root + steps.cumsum(axis=0) * reach / 12
            for layer, value in ((alpha, 255), (light, 0.5)):
                cv2.polylines(layer, [np.int32([root, *stem])], False, value, 3)
            for _ in range(int(random.uniform(0.4, 1.2) * (reach / leaf) ** 1.15) + 1):
                place = stem[random.integers(2, 12)] + random.normal(0, reach / 30, 2)
                outline = np.int32(place + self.leaf(leaf * random.uniform(0.6, 1.3), slim))
                cv2.fillPoly(alpha, [outline], 255)
                cv2.fillPoly(light, [outline], (shade := random.uniform(0.45, 1.35)))
                cv2.fillPoly(light, [outline[:9]], shade * random.uniform(0.75, 1.2))
            tips.append(stem[-1])
        alpha = alpha / np.float32(255)
        canvas = over(canvas, foliage * light[..., None], alpha)
        parts = [self.pot(root, reach, alpha.shape)] if random.random() < 0.7 else []
        if random.random() < 0.45:
            flower = self.pair(self.flowers)
            parts += [
                placed(*flower, tip, reach * random.uniform(0.15, 0.4), alpha.shape) for tip in tips
            ]
        for colours, part in parts:
            canvas, alpha = over(canvas, colours, part), np.maximum(alpha, part)
        return resize(canvas, *shape), resize(alpha, *shape)

    def leaf(self, length, slim):
        along = np.r_[np.linspace(0, 1, 9), np.linspace(1, 0, 9)[1:]]
        across = np.sin(np.pi * along**0.8) * slim / 2 * np.where(np.arange(17) < 9, 1, -1)
        points = (along + 1j * across) * length * np.exp(2j * np.pi * self.random.random())
        return np.column_stack([points.real, points.imag])

    def pot(self, root, reach, shape):
        wide, tall, taper = reach * self.random.uniform([0.12, 0.2, 0], [0.3, 0.4, 0.08])
        corners = [(-wide, 0), (wide, 0), (wide - taper, tall), (taper - wide, tall)]
        alpha = cv2.fillPoly(np.zeros(shape, np.float32), [np.int32(root + corners)], 1)
        cv2.ellipse(alpha, (np.add(root, [0, tall]), (2 * (wide - taper), wide / 3), 0), 1, -1)
        turn = ((np.arange(shape[1]) - root[0]) / wide + self.random.uniform(-0.5, 0.5)).clip(
            -1.4, 1.4
        )
        clay = self.pick(
            [(185, 95, 55), (235, 232, 225), (60, 55, 55), self.random.uniform(0, 255, 3)]
        )
        return (0.45 + 0.55 * np.cos(turn))[None, :, None] * clay, alpha

    def foliage(self):
        """The greenest of a few pieces of the flowers' backgrounds."""
        pieces = []
        for _ in range(6):
            pixels, _ = self.pair(self.flowers)
            top, left = self.random.choice([0, 166], 2)
            pieces.append(pixels[top : top + 90, left : left + 90].astype(np.float32))
        best = max(pieces, key=lambda x: np.median(x[..., 1] - np.maximum(x[..., 0], x[..., 2])))
        return np.pad(best, ((0, 180), (0, 180), (0, 0)), mode="symmetric")

    def scenery(self, shape):
        """A plain ground, or a photo's background that is not green itself."""
        if self.random.random() < 0.3:
            return self.plain(shape)
        while True:
            pixels, mask = self.whole_subject(0.2)
            red, green, blue = pixels[~mask].mean(axis=0)
            if green < max(red, blue):
                ground = resize(emptied(pixels, mask), *shape)
                return cv2.GaussianBlur(ground, (0, 0), self.pick([0.3, 0.6, 1, 2.5]))

    def plain(self, shape):
        base = self.pick(
            [
                np.full(3, 255),
                self.random.uniform(190, 255) * np.ones(3),
                *self.random.uniform(-40, 295, (2, 3)),
            ]
        )
        corners = base + self.random.normal(0, self.pick([0, 0, 8, 25]), (2, 2, 1))
        return resize(corners.clip(0, 255).astype(np.uint8), *shape)

    def colour_on(self, canvas):
        while True:
            colour = self.random.uniform(-80, 335, self.pick([1, 3])).clip(0, 255)
            if np.abs(colour - canvas.mean(axis=(0, 1))).max() > 80:
                return colour

    def writing(self, shape, anywhere=False):
        random, lines = self.random, []
        for _ in range(self.pick([1, 1, 2, 2, 3])):
            word = "".join(
                random.choice(list(string.ascii_lowercase + "aeiou"), random.integers(2, 10))
            )
            lines.append(
                self.pick(
                    [word, word.upper(), word.title(), f"{word.title()} {random.integers(99)}"]
                )
            )
        font = ImageFont.truetype(self.pick(self.fonts), 90)
        sheet = Image.new("L", (1800, 500))
        style = {"font": font, "align": "center", "stroke_width": int(self.pick([0, 0, 1, 3]))}
        ImageDraw.Draw(sheet).multiline_text((30, 30), "\n".join(lines), 255, **style)
        sheet = sheet.crop(sheet.getbbox()).rotate(
            self.pick([0, 0, 0, random.normal(0, 12)]), Image.BILINEAR, True
        )
        scale = min(shape[0] * 0.7 / sheet.height, shape[1] * 0.95 / sheet.width) * random.uniform(
            0.45, 1
        )
        size = [max(1, round(side * scale)) for side in (sheet.height, sheet.width)]
        spare = np.subtract(shape, size)
        top, left = (
            random.integers(0, spare + 1) if anywhere else (self.inside(0, x) for x in spare)
        )
        ink = resize(np.asarray(sheet, np.float32) / 255, *size)
        return np.pad(ink, ((top, spare[0] - top), (left, spare[1] - left)))

    def emblem(self, shape):
        random = self.random
        radius = FINE * min(shape) * random.uniform(0.06, 0.27)
        centre = [random.uniform(radius, FINE * side - radius) for side in shape[::-1]]
        count = self.pick([3, 4, 5, 6, 10, 16, 60, 60])
        turns = np.exp(2j * np.pi * (np.arange(count) / count + random.random()))
        points = turns * radius * np.resize([1, 0.5 if count in (10, 16) else 1], count)
        outline = np.int32(centre + np.column_stack([points.real, points.imag]))
        alpha = np.zeros(np.multiply(shape, FINE), np.float32)
        cv2.drawContours(alpha, [outline], 0, 1, self.pick([-1, -1, int(radius / 5) + 1]))
        return resize(alpha, *shape)

    def whole_subject(self, most=0.35):
        """A photo whose subject is clear of the frame."""
        while True:
            pixels, mask = self.pair(self.photos)
            if 0.02 < mask.mean() < most and mask.sum() == mask[4:-4, 4:-4].sum():
                return pixels, mask

    def pair(self, photos):
        path = self.pick(photos)
        mask = Image.open(path.parents[1] / "masks" / f"{path.stem}.png").convert("L")
        return np.asarray(Image.open(path).convert("RGB")), np.asarray(mask) > 128

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def inside(self, least, most):
        return round(self.random.triangular(least, (least + most) / 2, most + 1e-6))


def over(canvas, colours, alpha):
    mixed = canvas + (colours - canvas.astype(np.float32)) * alpha[..., None]
    return mixed.clip(0, 255).astype(np.uint8)


def emptied(pixels, mask):
    """The photo with its subject painted over by the background beside it, mirrored in each row."""
    hole = cv2.dilate(mask.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
    filled = pixels.copy()
    for y in np.flatnonzero(hole.any(axis=1)):
        known, unknown = np.flatnonzero(~hole[y]), np.flatnonzero(hole[y])
        if not len(known):
            filled[y] = filled[y - 1]
            continue
        after = np.searchsorted(known, unknown).clip(max=len(known) - 1)
        before = (after - 1).clip(min=0)
        gaps = np.abs(unknown - known[before]), np.abs(known[after] - unknown)
        steps = np.where(gaps[0] <= gaps[1], -np.minimum(gaps[0], before), gaps[1])
        filled[y, unknown] = pixels[y, known[(after + steps).clip(0, len(known) - 1)]]
    return np.where(hole[..., None], cv2.blur(filled, (3, 3)), pixels)


def placed(pixels, mask, centre, side, shape):
    scale = side / max(mask.shape)
    move = np.array([[scale, 0, centre[0] - side / 2], [0, scale, centre[1] - side / 2]])
    return tuple(cv2.warpAffine(x.astype(np.float32), move, shape[::-1]) for x in (pixels, mask))


COUNTS = {"small": 700, "product": 150, "captioned": 80, "lettering": 270, "plant": 300}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "flowers", "fonts", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies how many are drawn.")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    studio = Studio(given.photos, given.flowers, given.fonts, given.seed)
    for folder in ("images", "masks"):
        (given.out / folder).mkdir(parents=True, exist_ok=True)
    for kind, count in COUNTS.items():
        for number in range(round(count * given.scale)):
            pixels, alpha = getattr(studio, kind)()
            name, quality = f"{kind}-{number:04d}", int(studio.random.integers(75, 98))
            Image.fromarray(pixels).save(given.out / "images" / f"{name}.jpg", quality=quality)
            Image.fromarray(alpha > 0.5).save(given.out / "masks" / f"{name}.png")


if __name__ == "__main__":
    main()
