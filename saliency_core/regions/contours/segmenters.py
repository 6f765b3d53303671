"""The segmenters that follow contours, by their names in a recipe."""

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.ucm2_files import read_ucm2_file, ucm2_url
from saliency_core.io import urls
from saliency_core.regions.contours.gpb import contour_tree
from saliency_core.regions.contours.ucm import read_ucm, ucm_tree
from saliency_core.regions.segmenter import Segmenter
from saliency_core.regions.tree import Tree


class ByGpb(Segmenter):
    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        return contour_tree(pixels, leaf_count)


class Ucm2File:
    def __call__(self, photo: urls.Location) -> str:
        return ucm2_url(photo)

    def read(self, url: str) -> bytes:
        return read_ucm2_file(url)


class ByUcm2File(Segmenter):
    companion = Ucm2File()

    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        if companion is None:
            raise PictureError("No ucm2: this model reads a file of contours with each photo.")
        return ucm_tree(read_ucm(companion), pixels.shape, leaf_count)


SEGMENTERS: dict[str, Segmenter] = {"gpb": ByGpb(), "ucm2": ByUcm2File()}
