"""The tar that answers an input tar: the same keys, with new pictures beside the old captions."""

import tarfile

from saliency_core.inputs.photos import Photo
from saliency_core.inputs.tars import Sample
from saliency_core.models.base import Prediction
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import Rendered, render_as


def render_sample(
    path: str,
    sample: Sample,
    photo: Photo,
    prediction: Prediction,
    model_id: str,
    options: OutputOptions,
) -> Rendered:
    """All of a sample's members or none, so that a training loop never lacks a field."""
    names = {kind: f"{sample.key}.{kind}.{options.suffix(kind)}" for kind in options.save}
    # A dataset's own KEY.mask.png is a label, and must not be replaced by a prediction.
    extras = {
        f"{sample.key}.input{name[len(sample.key) :]}" if name in names.values() else name: data
        for name, data in sample.extras.items()
    }
    row, pictures = render_as(path, names, photo, prediction, model_id, options)
    return Rendered(row, pictures | extras if pictures else {})


def member_header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def as_members(contents: dict[str, bytes]) -> bytes:
    """A stretch of a tar. Stretches can be joined, and `end_of_tar` follows the last."""
    return b"".join(
        member_header(name, len(data)) + data + bytes(-len(data) % tarfile.BLOCKSIZE)
        for name, data in contents.items()
    )


def end_of_tar(length: int) -> bytes:
    mark = 2 * tarfile.BLOCKSIZE
    return bytes(mark + -(length + mark) % tarfile.RECORDSIZE)
