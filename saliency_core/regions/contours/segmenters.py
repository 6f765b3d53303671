"""The segmenters that follow contours, by their names in a recipe."""

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.names import split_suffix
from saliency_core.io import urls
from saliency_core.regions.contours.gpb import contour_tree
from saliency_core.regions.contours.ucm import read_ucm, ucm_tree
from saliency_core.regions.segmenter import Segmenter
from saliency_core.regions.tree import Tree


class ByGpb(Segmenter):
    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        return contour_tree(pixels, leaf_count)


def ucm2_url(photo: str) -> str:
    """`ucm2/a/x.mat` for `images/a/x.jpg`; beside a photo that is in no folder named `images`."""
    before, found, after = split_suffix(urls.absolute(photo))[0].rpartition("/images/")
    return f"{before}/ucm2/{after}.mat" if found else f"{after}.mat"


class ByUcm2File(Segmenter):
    companion = staticmethod(ucm2_url)

    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        if companion is None:
            raise PictureError("No contours: this model reads a ucm2 file with each photo.")
        return ucm_tree(read_ucm(companion), pixels.shape, leaf_count)


SEGMENTERS: dict[str, Segmenter] = {"gpb": ByGpb(), "ucm2": ByUcm2File()}
