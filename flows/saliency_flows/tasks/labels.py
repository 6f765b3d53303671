"""What a worker does for `export-labels`: from kept predictions to each photo's labels."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.content import read_photos
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.photos import Photo
from saliency_core.inputs.strips import whole
from saliency_core.io import files, urls
from saliency_core.rendering.corrections import read_correction
from saliency_core.rendering.results import Located, Row
from saliency_core.reports.labels import Labelled, coco_labels, provenance, yolo_lines, yolo_split
from saliency_core.reports.predicted import predicted_photo, restored, stored_mask, suffix_of
from saliency_flows.cluster.jobs import Job, Work

Format = Literal["coco", "yolo"]


class ToLabel(NamedTuple):
    row: Row
    place: Located
    correction: Entry | None


class Batch(NamedTuple):
    number: int
    photos: list[ToLabel]


class LabelledBatch(NamedTuple):
    number: int
    photos: list[Labelled]
    failures: list[tuple[str, str]]


@dataclass(frozen=True)
class LabelsJob(Job[Batch, LabelledBatch]):
    format: Format
    folder: str | None
    """The dataset that gets copies of the photos, unless only a JSON file is written."""

    label = "Labelling"
    seconds_per_unit = 0.006

    def units(self, shard: Batch, result: LabelledBatch) -> float:
        return len(shard.photos)

    def run(self, shard: Batch, work: Work) -> LabelledBatch:
        done = LabelledBatch(shard.number, [], [])
        for each in shard.photos:
            try:
                with work.guard(each.row["path"]):
                    done.photos.append(self._labelled(each))
            except PictureError as error:
                done.failures.append((each.row["path"], str(error)))
        return done

    def _labelled(self, item: ToLabel) -> Labelled:
        row, place, correction = item
        data, photo = predicted_photo(row, place)
        mask, source = _mask(photo, item), provenance(row, correction is not None)
        name = place.stem + suffix_of(row, data)
        if self.folder is None:
            return coco_labels(name if row["shard"] else row["path"], mask, source)
        if self.format == "coco":
            files.write_bytes(urls.join(self.folder, "images", name), data)
            return coco_labels(name, mask, source)
        split, lines = yolo_split(place.stem), yolo_lines(mask)
        text = "".join(f"{line}\n" for line in lines)
        files.write_bytes(urls.join(self.folder, path := f"images/{split}/{name}"), data)
        files.write_bytes(
            urls.join(self.folder, "labels", split, f"{place.stem}.txt"), text.encode()
        )
        return Labelled(path, source, [{}] * len(lines))


def _mask(photo: Photo, item: ToLabel) -> np.ndarray:
    if item.correction:
        (file,) = read_photos([item.correction])
        return (read_correction(photo, file).map >= 0.5) * np.uint8(255)
    if item.row["corrected"]:
        raise PictureError("Its correction has gone. Predict again first.")
    renderer = restored(photo, item.place)
    return whole(renderer.picture("mask", None)) if renderer else stored_mask(photo, item.place)
