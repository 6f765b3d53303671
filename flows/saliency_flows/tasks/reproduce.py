"""What workers do for `reproduce`: paint every configuration's map of a photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.errors import PictureError
from saliency_core.feature_store.shards import Arrays
from saliency_core.inputs.content import read_photos
from saliency_core.inputs.pairs import Pair
from saliency_core.io import files, urls
from saliency_core.io.lease import Permit
from saliency_core.models.extraction import Segmented, stored_columns
from saliency_core.models.harf import Harf
from saliency_core.models.storage import read_model
from saliency_core.papers.experiments import hs_variants
from saliency_core.regions.scaling import shrink
from saliency_core.regions.tree import Tree
from saliency_core.rendering.encoding import encode_png
from saliency_flows.cluster.jobs import Job, Work


class Extracted(NamedTuple):
    pair: Pair
    arrays: Arrays


def map_url(folder: str, configuration: str, pair: Pair) -> str:
    return urls.join(folder, configuration, f"{pair.name}.png")


@dataclass(frozen=True)
class PaintJob(Job[Sequence[Extracted], list[tuple[Pair, str]]]):
    permit: Permit
    models: Sequence[str]
    folder: str

    label = "Painting maps"

    def check(self) -> None:
        self.permit.confirm()

    def run(self, shard: Sequence[Extracted], work: Work) -> list[tuple[Pair, str]]:
        """The pairs that failed, each with its cause."""
        self.permit.confirm()
        models = [read_model(folder, "cpu") for folder in self.models]
        contents = read_photos([pair.image for pair, _ in shard])
        failures = []
        for (pair, arrays), content in zip(shard, contents, strict=True):
            try:
                with work.guard(pair.name):
                    encoded = {
                        name: encode_png(cv2.convertScaleAbs(saliency, alpha=255))
                        for name, saliency in _maps(content.decode().pixels, arrays, models)
                    }
            except PictureError as error:
                failures.append((pair, str(error)))
                continue
            for name, data in encoded.items():
                files.write_bytes(map_url(self.folder, name, pair), data)
        return failures


def _maps(
    pixels: np.ndarray, arrays: Arrays, models: Sequence[Harf]
) -> Iterator[tuple[str, np.ndarray]]:
    yield from hs_variants(pixels).items()
    tree = Tree(arrays["photo/leaves"].astype(np.int32), arrays["photo/parent"])
    segmented = Segmented(shrink(pixels, models[0].recipe.regions.pixels), tree)
    columns = stored_columns(arrays)
    for model in models:
        leaves = model.leaf_logits(tree, columns, None)
        yield model.recipe.name, model.paint(pixels, segmented, leaves).map
