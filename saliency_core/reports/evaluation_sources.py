"""Where an evaluation's pictures came from, so that they can be found again."""

from contextlib import suppress
from typing import Self

from pydantic import BaseModel, ValidationError

from saliency_core.errors import UsageError
from saliency_core.inputs.datasets import Pictures
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.pairs import Matching, match_files, match_photos, or_packed
from saliency_core.inputs.samples import Columns
from saliency_core.inputs.scored_folders import (
    check_not_photos,
    dataset_photos,
    masks_folder,
    match_maps,
)
from saliency_core.io import urls
from saliency_core.io.batches import Spread, in_threads
from saliency_core.io.documents import read_document, write_document
from saliency_core.rendering.current_maps import current_maps
from saliency_core.reports.evaluation_files import EVALUATION_FILES

SOURCES = "sources.json"


class Sources(BaseModel):
    """Either `maps` are scored, or what `model` makes of a dataset's photos."""

    masks: str
    """A dataset, or only its masks."""
    maps: str = ""
    model: str = ""
    images: str = ""
    map_suffix: str = ""
    mask_suffix: str = ""
    image_column: str | None = None
    labels: Labels = Labels()

    @classmethod
    def read(cls, state: str) -> Self | None:
        with suppress(ValidationError):
            return cls.model_validate(read_document(urls.join(state, SOURCES)))
        return None

    def write(self, state: str) -> None:
        places = {key: urls.display(x) for key, x in self if isinstance(x, str)}
        write_document(urls.join(state, SOURCES), **places, labels=self.labels)

    def match(self, field: str | None = None, spread: Spread = in_threads) -> Matching:
        columns = Columns(field, self.image_column)
        if self.model:
            return match_photos(self.masks, None, None, self.mask_suffix, columns, spread)
        masks = masks_folder(self.masks)
        check_not_photos(self.maps, masks)
        suffixes = self.map_suffix, self.mask_suffix
        loose = match_maps(self.maps, masks, *suffixes, EVALUATION_FILES, current_maps(self.maps))
        return or_packed(loose, self.maps, self.masks, "map", columns, spread)

    def photos(self, matching: Matching) -> Pictures:
        """To show beside the maps. There may be none."""
        if self.model:
            return matching.images
        if not self.images:
            return matching.photos or dataset_photos(self.masks, self.mask_suffix)
        masks = masks_folder(self.masks)
        loose = match_files(self.images, masks, second_suffix=self.mask_suffix)
        found = or_packed(loose, self.images, self.masks, "photo", Columns(photo=self.image_column))
        if not found.has_pairs():
            raise UsageError(f"No photo in {urls.display(self.images)} is named like a mask.")
        return found.images
