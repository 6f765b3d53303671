"""Where the subject of a map lies, and the crop that keeps most of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.inputs.strips import strips

_OBJECTS_AT_PIXELS = 1 << 20
"""Objects are told apart on a mask of about this size."""
_SPECK = 0.02
"""A part smaller than this share of the largest is no object."""
_CLOSE = 0.1
"""A speck within this share of the objects' longer side may be a loose part of them."""
_THIN = 0.05
"""A row narrower than this share of the subject's widest holds no head."""
_HEADROOM = 0.06
"""Above a subject that is taller than the crop, as a share of the crop's height."""


class Box(NamedTuple):
    """In pixels. Right and bottom are one past the last, as in Pillow's `crop`."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    @property
    def part(self) -> tuple[slice, slice]:
        """To index an array with."""
        return np.s_[self.top : self.bottom, self.left : self.right]

    def moved(self, x: int, y: int) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def grown(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def within(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


@dataclass(frozen=True)
class Subject:
    columns: np.ndarray
    """The salient pixels in each column."""
    rows: np.ndarray
    box: Box | None
    """Around every salient pixel; None if there is none."""
    objects: list[Box]
    """The largest first."""
    areas: list[int]
    """The salient pixels of each object."""
    extent: Box | None
    """Around the objects and the specks close to them."""

    @property
    def share(self) -> float:
        return int(self.rows.sum()) / (len(self.rows) * len(self.columns))

    @property
    def centroid(self) -> tuple[float, float] | None:
        """x and y, with the centre of the first pixel at 0.5."""
        if self.box is None:
            return None
        x, y = (np.average(np.arange(len(n)), weights=n) for n in (self.columns, self.rows))
        return float(x) + 0.5, float(y) + 0.5

    @property
    def touches_border(self) -> bool:
        width, height = len(self.columns), len(self.rows)
        return any(
            box.left == 0 or box.top == 0 or box.right == width or box.bottom == height
            for box in self.objects
        )

    def share_in(self, crop: Box) -> float | None:
        """Of the salient pixels, for a crop as wide or as high as the photo."""
        if self.box is None:
            return None
        kept = min(self.rows[crop.part[0]].sum(), self.columns[crop.part[1]].sum())
        return int(kept) / int(self.rows.sum())


def binarise(saliency: np.ndarray) -> np.ndarray:
    """255 where a uint8 map is at least one half, else 0."""
    return cv2.threshold(saliency, 127, 255, cv2.THRESH_BINARY)[1]


def find_subject(saliency: np.ndarray) -> Subject:
    """Describe what is at least one half in a uint8 map."""
    rows, columns = (np.zeros(side, np.int64) for side in saliency.shape)
    for strip in strips(saliency.shape):
        salient = (saliency[strip] > 127).view(np.uint8)
        columns += cv2.reduce(salient, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0]
        rows[strip] = cv2.reduce(salient, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    if not rows.any():
        return Subject(columns, rows, None, [], [], None)
    xs, ys = np.flatnonzero(columns), np.flatnonzero(rows)
    box = Box(int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1)
    return Subject(columns, rows, box, *_objects(saliency, box))


def best_crop(subject: Subject, ratio: Fraction) -> Box:
    """The largest box of this width over height, placed to keep the subject.

    It holds every salient pixel if it can, else every object, else the largest; with that
    settled, as much as possible, centred. But of a subject that is too tall it keeps the top,
    where heads are.
    """
    width, height = len(subject.columns), len(subject.rows)
    wanted = [subject.box, _around(subject.objects), subject.objects[0]] if subject.box else []
    if width > height * ratio:
        length = max(1, round(height * ratio))
        left = _best_start(subject.columns, length, [(box.left, box.right) for box in wanted])
        return Box(left, 0, left + length, height)
    length = max(1, round(width / ratio))
    if wanted and wanted[-1].bottom - wanted[-1].top > length:
        top = min(max(0, _top(subject, length) - round(_HEADROOM * length)), height - length)
    else:
        top = _best_start(subject.rows, length, [(box.top, box.bottom) for box in wanted])
    return Box(0, top, width, top + length)


def _top(subject: Subject, length: int) -> int:
    """Of the largest object, or of another a little higher: a taller neighbour, or a loose head."""
    lowest = subject.objects[0].top
    top = min(box.top for box in subject.objects if box.top >= lowest - length / 2)
    # A long string or mast would leave no room for what it belongs to.
    thin = int((subject.rows[top:] >= _THIN * subject.rows[top:].max()).argmax())
    return top + thin if thin > length / 2 else top


def _best_start(counts: np.ndarray, length: int, spans: list[tuple[int, int]]) -> int:
    starts = np.arange(len(counts) - length + 1)
    fitting = [(start, end) for start, end in spans if end - start <= length]
    start, end = fitting[0] if fitting else spans[-1] if spans else (0, len(counts))
    if fitting:
        starts = starts[(starts <= start) & (starts + length >= end)]
    if fitting != spans:
        before = np.concatenate([[0], np.cumsum(counts)])
        kept = before[starts + length] - before[starts]
        # A few pixels more are not worth pushing the subject against an edge.
        starts = starts[kept >= kept.max() * (1 - _SPECK)]
    return int(starts[np.abs(2 * starts + length - start - end).argmin()])


def _around(boxes: list[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def only_largest(saliency: np.ndarray, box: Box) -> np.ndarray:
    """The map with 0 wherever another part is nearer than the largest. `box` is around them all."""
    step, labels, _, areas = _parts(saliency, box)
    if len(areas) == 1:
        return saliency
    mine = labels == 1 + areas.argmax()
    to_mine, to_others = (
        cv2.distanceTransform((~part).view(np.uint8), cv2.DIST_L2, 3)
        for part in (mine, (labels > 0) & ~mine)
    )
    down, across = (
        ((np.arange(side) - start) // step).clip(0, blocks - 1)
        for side, start, blocks in zip(saliency.shape, box[1::-1], labels.shape, strict=True)
    )
    return saliency * (to_mine < to_others)[down][:, across]


def object_masks(saliency: np.ndarray) -> Iterator[np.ndarray]:
    """The salient pixels of each object of `find_subject`, the largest first."""
    if (box := find_box(saliency)) is None:
        return
    step, labels, stats, areas = _parts(saliency, box)
    labels = labels[np.arange(box.size[1]) // step][:, np.arange(box.size[0]) // step]
    for number in _ranked(stats, areas):
        mask = np.zeros(saliency.shape, bool)
        mask[box.part] = (labels == number + 1) & (saliency[box.part] > 127)
        yield mask


def find_box(saliency: np.ndarray) -> Box | None:
    left, top, width, height = cv2.boundingRect(binarise(saliency))
    return Box(left, top, left + width, top + height) if width else None


def _parts(saliency: np.ndarray, box: Box) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The side of a block, the blocks' labels from 1, and each part's statistics and pixels."""
    inside = saliency[box.part]
    step = int(np.ceil(np.sqrt(inside.size / _OBJECTS_AT_PIXELS)))
    counts = _block_counts(inside, step)
    mask = (counts > 0).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=8)
    blocks = stats[1:, cv2.CC_STAT_AREA]
    areas = np.bincount(labels.ravel(), counts.ravel())[1:] if step > 1 else blocks
    return step, labels, stats, areas


def _ranked(stats: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """The parts that are no specks, the largest first."""
    order, blocks = np.argsort(-areas, kind="stable"), stats[1:, cv2.CC_STAT_AREA]
    return order[blocks[order] >= _SPECK * blocks.max()]


def _objects(saliency: np.ndarray, box: Box) -> tuple[list[Box], list[int], Box]:
    step, _, stats, areas = _parts(saliency, box)
    corners = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]) * step + box[:2] * 2
    corners[:, 2:] = np.minimum(corners[:, 2:], box[2:])
    order = _ranked(stats, areas)
    objects = [Box(*each) for each in corners[order].tolist()]
    near = (around := _around(objects)).grown(round(_CLOSE * max(around.size)))
    close = corners[((corners[:, :2] >= near[:2]) & (corners[:, 2:] <= near[2:])).all(axis=1)]
    extent = Box(*close[:, :2].min(axis=0).tolist(), *close[:, 2:].max(axis=0).tolist())
    return objects, areas[order].astype(int).tolist(), extent


def _block_counts(saliency: np.ndarray, step: int) -> np.ndarray:
    """The salient pixels in each square of this side."""
    if step == 1:
        return saliency > 127
    down = (saliency[::step] > 127).view(np.uint8)
    for offset in range(1, step):
        rows = saliency[offset::step]
        down[: len(rows)] += rows > 127
    return np.add.reduceat(down, np.arange(0, down.shape[1], step), axis=1, dtype=np.uint16)
