"""Pictures a strip of rows at a time, since one copy of a large photo can take 600 MB."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_STRIP_PIXELS = 1 << 20


def strips(shape: tuple[int, ...], pixels: int = _STRIP_PIXELS) -> list[slice]:
    """The rows of a picture of this shape, in parts of about so many pixels."""
    height, width = shape[:2]
    step = max(1, pixels // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


@dataclass(frozen=True)
class LazyRows:
    """Stands for an array whose rows are computed when a strip of them is asked for."""

    shape: tuple[int, ...]
    compute: Callable[[slice], np.ndarray]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.compute(slice(*rows.indices(self.shape[0])[:2]))


Rows = np.ndarray | LazyRows


def whole(picture: Rows) -> np.ndarray:
    if isinstance(picture, np.ndarray):
        return picture
    first, *others = strips(picture.shape)
    top = picture[first]
    if not others:
        return top
    array = np.empty(picture.shape, top.dtype)
    array[first] = top
    for rows in others:
        array[rows] = picture[rows]
    return array


def pages(size: int) -> mmap.mmap:
    """So many bytes, which take memory only as they are written, and can be given back in parts."""
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
