"""The tar that answers an input tar: the same keys, with new pictures beside the old captions."""

import io
import tarfile
from typing import IO, Self

from saliency_core.errors import PictureError
from saliency_core.inputs.photos import Photo
from saliency_core.inputs.tars import Sample
from saliency_core.models.base import Prediction
from saliency_core.rendering.naming import tar_path
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import render_as
from saliency_core.rendering.results import Row, failed_row


class TarOutput:
    """Writes whole samples only, so that a training loop never meets one that lacks a field."""

    def __init__(
        self, file: IO[bytes], shard: str, stem: str, model_id: str, options: OutputOptions
    ) -> None:
        self._tar = tarfile.TarFile(fileobj=file, mode="w", format=tarfile.PAX_FORMAT)
        self._shard, self._stem, self._model_id, self._options = shard, stem, model_id, options

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._tar.close()

    def add(self, sample: Sample, photo: Photo, prediction: Prediction) -> Row:
        options = self._options
        names = {kind: f"{sample.key}.{kind}.{options.suffix(kind)}" for kind in options.save}
        # A dataset's own KEY.mask.png is a label, and must not be replaced by a prediction.
        extras = {
            f"{sample.key}.input{name[len(sample.key) :]}" if name in names.values() else name: data
            for name, data in sample.extras.items()
        }
        try:
            row, pictures = render_as(
                self._path(sample), names, photo, prediction, self._model_id, options
            )
        except PictureError as error:
            return self.fail(sample, error)
        if pictures:
            row["output_shard"] = tar_path(self._stem)
            for name, data in (pictures | extras).items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                self._tar.addfile(member, io.BytesIO(data))
        return row | {"shard": self._shard, "key": sample.key}

    def fail(self, sample: Sample, error: str | Exception) -> Row:
        return failed_row(self._path(sample), error, self._model_id, self._shard, sample.key)

    def _path(self, sample: Sample) -> str:
        return f"{self._shard}/{sample.name}"
