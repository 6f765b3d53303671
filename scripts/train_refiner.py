"""Train the edge refiner on the shipped models' maps of drawn pictures and of real photos.

    python scripts/train_refiner.py DRAWN PHOTOS WORK [--photos 500] [--steps 19000] [--minutes N]

DRAWN comes from draw_mattes.py. PHOTOS is a dataset with images/ and masks/, of which the first
few are used. WORK keeps the maps and a checkpoint, so a stopped run goes on where it was.
Copy WORK/refiner.safetensors to saliency_core/features/ to ship it.
"""

import argparse
import math
import time
import zlib
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from muon import Muon
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from saliency_core import load_model
from saliency_core.features.refiner import EdgeRefiner, opacity
from saliency_core.inputs.photos import as_pixels
from saliency_core.regions.scaling import resize
from saliency_core.rendering.colour_clues import ColourClues

MODELS = ["fast"] * 32 + ["default"] * 17 + ["large"]
"""Each maps a share of the pictures, and the cheaper ones map more."""
LEAST_IOU = 0.6
"""A map below this has found another subject, which no work on its edges can mend."""
SIDE, BATCH = 128, 6
MUON_RATE, ADAM_RATE = 0.01, 0.002
model_named = cache(load_model)


class Example:
    """A picture with its true alpha, a model's map of it, and the clues that go with that map."""

    def __init__(self, path: Path, maps: Path, is_exact: bool) -> None:
        self.pixels, self.is_exact = as_pixels(path), is_exact
        self.truth = _grey(path.parents[1] / f"masks/{path.stem}.png")
        if not (kept := maps / f"{path.stem}.png").exists():
            model = model_named(MODELS[zlib.crc32(path.stem.encode()) % len(MODELS)])
            Image.fromarray(cv2.convertScaleAbs(model.predict(self.pixels), alpha=255)).save(kept)
        self.map = _grey(kept)
        height, width = (side // 2 * 2 for side in self.truth.shape)
        places = np.arange(height) / height, np.arange(width) / width
        clues = ColourClues(self.pixels, self.map)
        self.clues = clues.of(self.pixels[:height, :width], *places, is_refined=False)
        outlines = (cv2.Canny(x[::4, ::4], 100, 200) for x in (self.truth, self.map))
        self.outline = 4 * np.concatenate([np.argwhere(x) for x in outlines])

    def is_usable(self) -> bool:
        if (
            self.truth.shape != self.map.shape
            or min(self.map.shape) < SIDE
            or not len(self.outline)
        ):
            return False
        truth, found = self.truth > 127, self.map > 127
        return (truth & found).sum() > LEAST_IOU * (truth | found).sum()

    def crop(self, random: np.random.Generator, side: int) -> list[np.ndarray]:
        """Return the pixels, map, clues and truth of a square near the outline."""
        centre = random.choice(self.outline) + random.normal(0, side / 5, 2)
        top, left = (centre - side / 2).clip(0, np.subtract(self.map.shape, side)).astype(int) // 2
        half = np.s_[top : top + side // 2, left : left + side // 2]
        full = np.s_[2 * top : 2 * top + side, 2 * left : 2 * left + side]
        return [self.pixels[full], self.map[full], self.clues[half].copy(), self.truth[full]]


def sample(example: Example, random: np.random.Generator) -> list[np.ndarray]:
    """Return a crop as the refiner meets it in a first pass, or in a later one at a larger size."""
    is_later = example.is_exact and random.random() < 0.2
    side = random.choice([64, 96, SIDE, SIDE, SIDE] if is_later else [96, *[SIDE] * 5])
    pixels, given, clues, truth = example.crop(random, side)
    if is_later:
        given, clues[..., 4] = _half_done(given, truth, random), 255
    elif example.is_exact and random.random() < 0.2:
        # Few maps are `large`'s, whose outlines lie nearer the truth than the others'.
        share, near = random.uniform(0.3, 0.8), cv2.GaussianBlur(truth, (0, 0), 2.5)
        mixed = cv2.addWeighted(cv2.GaussianBlur(given, (0, 0), 1.5), 1 - share, near, share, 0)
        given = _steeper(mixed, random.uniform(1, 2.5))
    order = random.permutation(3) if random.random() < 0.3 else np.arange(3)
    tones = (np.arange(256) / 255)[:, None] ** np.exp(random.normal(0, 0.2))
    tones = tones * random.uniform(0.7, 1.1) * random.uniform(0.9, 1.1, 3) * 255
    pixels = cv2.LUT(pixels[..., order], tones.clip(0, 255).astype(np.uint8)[None])
    return _turned([pixels, given, clues, truth], random)


def again(crop: list[np.ndarray], found: Tensor, random: np.random.Generator) -> list[np.ndarray]:
    """Return a crop with the refiner's own matte as its rough alpha, so it learns to go on."""
    pixels, _, clues, truth = (x.copy() for x in crop)
    given, clues[..., 4] = (found * 255).round().byte().numpy(), 255
    if random.random() < 0.6:
        given = resize(given, *[int(SIDE / random.uniform(1.2, 2.3))] * 2)
    return _turned([pixels, given, clues, truth], random)


def _turned(crop: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """Turn and mirror a crop, and bring it to full size. That softens it, as in a large photo."""
    turns, flip = random.integers(4), random.choice([1, -1])
    sized = (
        cv2.resize(x, (side, side), interpolation=cv2.INTER_CUBIC)
        for x, side in zip(crop, (SIDE, SIDE, SIDE // 2, SIDE), strict=True)
    )
    return [np.rot90(x, turns)[::flip] for x in sized]


def _half_done(given: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Imitate an earlier pass: near the truth, but blurred, shifted, and wrong in patches."""
    side = len(truth)
    noise = cv2.resize(
        random.standard_normal((6, 6, 3), "f"), (side, side), None, 0, 0, cv2.INTER_CUBIC
    )
    places = np.dstack(np.meshgrid(*[np.arange(side, dtype=np.float32)] * 2))
    places += np.float32(random.uniform(0, 1.2)) * noise[..., :2]
    moved = cv2.remap(truth, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    wrong = (noise[..., 2] - random.uniform(0, 2)).clip(0, 1)
    mixed = np.rint(moved + wrong * (given.astype(np.float32) - moved)).astype(np.uint8)
    small = int(side / random.uniform(1.3, 3))
    return _steeper(resize(resize(mixed, small, small), side, side), random.uniform(1, 1.3))


def _steeper(alpha: np.ndarray, slope: float) -> np.ndarray:
    return np.rint((alpha - 127.5) * slope + 127.5).clip(0, 255).astype(np.uint8)


def _grey(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L"))


def loss_of(
    logits: Tensor, rough: Tensor, given: Tensor, truth: Tensor, is_exact: Tensor
) -> Tensor:
    """Sum the errors of the alpha and of its slopes. A real photo's mask is too rough for these."""
    found = opacity(logits)
    # Overshooting is free, and cross-entropy still pulls at a pixel that is surely wrong.
    error = torch.where((truth == 0) | (truth == 1), found.clamp(0, 1), found) - truth
    terms = [error.abs()]
    for guess, wanted in (logits, truth), (rough, F.avg_pool2d(truth, 4)):
        terms.append(0.12 * F.binary_cross_entropy_with_logits(guess, wanted, reduction="none"))
    for scaled in error * is_exact, F.avg_pool2d(error, 2) * is_exact:
        terms += [0.4 * x.abs() + x.square() for x in (scaled.diff(dim=2), scaled.diff(dim=3))]
    # Otherwise a few crops of tangled hair would outweigh all the clean edges.
    weights = ((given - truth).abs().mean((1, 2, 3)) + 0.01) ** -0.6
    return (weights * sum(term.mean((1, 2, 3)) for term in terms)).mean()


def train(examples: list[Example], work: Path, steps: int, deadline: float = math.inf) -> None:
    """Train for so many steps, or until `time.monotonic()` reaches the deadline."""
    torch.manual_seed(0)
    refiner, checkpoint, start = EdgeRefiner(), work / "checkpoint.safetensors", 0
    if checkpoint.exists():
        state = load_file(checkpoint)
        start = int(state.pop("step"))
        refiner.load_state_dict(state)
    inner = [x for x in refiner.parameters() if x.ndim == 4 and len(x) >= 16]
    others = [x for x in refiner.parameters() if all(x is not each for each in inner)]
    rates = {Muon(inner): MUON_RATE, torch.optim.Adam(others, betas=(0.9, 0.98)): ADAM_RATE}
    random, errors = np.random.default_rng(start), np.zeros(2)
    seconds = min(deadline - time.monotonic(), 1e9)
    repeated: list[list[np.ndarray]] = []
    for step in range(start + 1, steps + 1):
        chosen = [examples[i] for i in random.integers(len(examples), size=BATCH - len(repeated))]
        crops = [sample(each, random) for each in chosen] + repeated
        exact = [each.is_exact for each in chosen] + [True] * len(repeated)
        pixels, given, clues, truth = (
            torch.from_numpy(np.stack(x)) for x in zip(*crops, strict=True)
        )
        truth = truth[:, None] / 255
        logits, rough = refiner.logits(pixels, given, clues)
        is_exact = torch.tensor(exact)[:, None, None, None]
        refiner.zero_grad()
        loss_of(logits, rough, given[:, None] / 255, truth, is_exact).backward()
        torch.nn.utils.clip_grad_norm_(refiner.parameters(), 1)
        left = min(1 - step / steps, (1 - start / steps) * (deadline - time.monotonic()) / seconds)
        # The optimisers' state is not kept, so a run that goes on warms up again.
        pace = min((step - start) / 100, max(left, 0))
        for optimiser, rate in rates.items():
            optimiser.param_groups[0]["lr"] = rate * pace
            optimiser.step()
        alphas = given[:, None] / 255, opacity(logits.detach()).clamp(0, 1)
        repeated = [again(crops[0], alphas[1][0, 0], random)] if exact[0] else []
        errors += [float((alpha - truth).abs().mean()) for alpha in alphas]
        if step % 500 == 0 or left <= 0:
            state = {name: x.contiguous() for name, x in refiner.state_dict().items()}
            save_file(state | {"step": torch.tensor(step)}, checkpoint)
            halved = {name: x.half() if x.ndim == 4 else x for name, x in state.items()}
            save_file(halved, work / "refiner.safetensors")
            share, used = errors[1] / errors[0], time.process_time()
            print(f"Step {step}: {share:.1%} of the error is left, at {used:.0f} s", flush=True)
            errors[:] = 0
        if left <= 0:
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("drawn", "real", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--steps", type=int, default=19000)
    parser.add_argument("--minutes", type=float, default=math.inf, help="Wind down by then.")
    given = parser.parse_args()
    deadline = time.monotonic() + 60 * given.minutes
    (maps := given.work / "maps").mkdir(parents=True, exist_ok=True)
    drawn, real = (sorted((x / "images").iterdir()) for x in (given.drawn, given.real))
    examples = [Example(path, maps, is_exact=True) for path in drawn]
    examples += [Example(path, maps, is_exact=False) for path in real[: given.photos]]
    usable = [each for each in examples if each.is_usable()]
    print(f"{len(usable)} of {len(examples)} pictures have a usable map.", flush=True)
    torch.set_flush_denormal(True)  # The eighth powers of small alphas would be slow.
    train(usable, given.work, given.steps, deadline)


if __name__ == "__main__":
    main()
