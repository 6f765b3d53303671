"""What `saliency predict` gives, for photos that a program already holds."""

import os
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.photos import AnyPhoto, as_photo
from saliency_core.inputs.strips import whole
from saliency_core.models.base import Model
from saliency_core.models.loading import cached_model, resolve_model, stored_id
from saliency_core.rendering.naming import field_name, field_names
from saliency_core.rendering.options import KINDS, Kind, OutputOptions, output_options
from saliency_core.rendering.pictures import Renderer
from saliency_core.rendering.results import MEASUREMENTS, SCHEMA, Row, without_pictures
from saliency_core.rendering.where import check_options

AnyModel = Model | str | os.PathLike[str]

_COLUMNS = [SCHEMA.field("status"), SCHEMA.field("error"), *MEASUREMENTS]


class _Stored(NamedTuple):
    """A model by its place and its id, since its folder may be trained again."""

    reference: str
    id: str | None


class Detection:
    """One photo's result. Each picture is made when it is first asked for."""

    def __init__(self, renderer: Renderer, model_id: str) -> None:
        self._renderer, self._model_id = renderer, model_id

    @cached_property
    def row(self) -> Row:
        """The table's columns, but for those that name files."""
        row = self._renderer.row({"model": self._model_id})
        return pa.Table.from_pylist([row], pa.schema(_COLUMNS)).to_pylist()[0]

    @cached_property
    def map(self) -> Image.Image:
        return self.picture("map")

    @cached_property
    def mask(self) -> Image.Image:
        return self.picture("mask")

    @cached_property
    def cutout(self) -> Image.Image:
        return self.picture("cutout")

    @cached_property
    def crop(self) -> Image.Image:
        return self.picture("crop")

    def picture(self, kind: Kind, aspect: str | None = None) -> Image.Image:
        """`aspect` chooses among several shapes. By default it is the first."""
        picture = Image.fromarray(np.array(whole(self._pixels(kind, aspect))))
        if picture.mode != "L" and self._renderer.photo.icc_profile:
            picture.info["icc_profile"] = self._renderer.photo.icc_profile
        return picture

    def encode(self, kind: Kind, aspect: str | None = None) -> bytes:
        """The file that the command would write."""
        return self._renderer.encode(kind, self._pixels(kind, aspect))

    def _pixels(self, kind: Kind, aspect: str | None) -> Any:
        if kind not in KINDS:
            raise UsageError(f"A picture is one of {', '.join(KINDS)}, not {kind}.")
        for shape in self._renderer.shapes(kind):
            if aspect is None or (shape and _reduced(shape.name) == _reduced(aspect)):
                return self._renderer.picture(kind, shape)
        raise UsageError(f"This photo has no {kind} of the aspect {aspect}.")


def detect(
    photo: AnyPhoto, model: AnyModel = "default", *, device: str = "auto", **options: Any
) -> Detection:
    """Find the subject of one photo. `options` are the command's, such as `aspect="4:5"`."""
    # Any picture can be asked for later, but JPEG holds no cut-out without a background.
    plain = options.keys().isdisjoint(("background", "trim")) and "format" in options
    chosen = output_options(**{"save": "crop" if plain else "cutout,crop"} | options)
    method = _model(_pinned(model), device)
    check_options(chosen, method)
    return Detection(_renderer(photo, method, chosen), method.id)


def add_columns(
    frame: Any,
    column: str,
    model: AnyModel = "default",
    *,
    prefix: str = "",
    device: str = "auto",
    **options: Any,
) -> Any:
    """A pandas or Dask dataframe with the table's columns for the paths or bytes in `column`.

    Each picture that `save` lists is a column of bytes. A bad photo fails its row alone.
    """
    chosen = output_options(**{"save": "none"} | options)
    if column not in frame.columns:
        raise UsageError(f"The dataframe has no column {column!r}.")
    if taken := [x for x in _schema(chosen).names if prefix + x in frame.columns]:
        raise UsageError(
            f"The dataframe has a column {prefix + taken[0]!r} already. "
            "Give a prefix for the new ones, such as prefix='saliency_'."
        )
    pinned = _pinned(model)
    check_options(chosen, _model(pinned, "auto"))
    arguments = column, pinned, device, chosen, prefix
    if not hasattr(frame, "map_partitions"):
        return _with_columns(frame, *arguments)
    return frame.map_partitions(
        _with_columns, *arguments, meta=_with_columns(frame._meta, *arguments)
    )


def _with_columns(
    frame: Any,
    column: str,
    model: Model | _Stored,
    device: str,
    options: OutputOptions,
    prefix: str,
) -> Any:
    import pandas as pd

    rows = [_row(photo, _model(model, device), options) for photo in frame[column]]
    added = pa.Table.from_pylist(rows, _schema(options)).to_pandas(types_mapper=pd.ArrowDtype)
    return frame.assign(**{prefix + name: added[name].array for name in added})


def _row(photo: AnyPhoto, model: Model, options: OutputOptions) -> Row:
    try:
        row, files, _ = _renderer(photo, model, options).render(
            {"model": model.id}, lambda kind, shape: field_name(options, kind, shape)
        )
    except PictureError as error:
        return {"status": "failed", "error": str(error), "model": model.id}
    return without_pictures(row) | files


def _schema(options: OutputOptions) -> pa.Schema:
    return pa.schema([*_COLUMNS, *((name, pa.large_binary()) for name in field_names(options))])


def _renderer(source: AnyPhoto, model: Model, options: OutputOptions) -> Renderer:
    # The pictures are made later, when the caller may have changed its array.
    photo = as_photo(source.copy() if isinstance(source, np.ndarray) else source)
    return Renderer(photo, model.look_at(photo.pixels, source), options)


def _reduced(aspect: str) -> str | None:
    return output_options(aspect=aspect).aspect


def _pinned(model: AnyModel) -> Model | _Stored:
    if isinstance(model, Model):
        return model
    return _Stored(reference := resolve_model(model), stored_id(reference))


def _model(model: Model | _Stored, device: str) -> Model:
    return model if isinstance(model, Model) else cached_model(*model, device)
