"""`saliency explain`: a method's steps for one photo."""

from pathlib import PurePosixPath
from typing import Annotated

import typer

from saliency_core.errors import DeviceLost, PictureError, SaliencyError, UsageError
from saliency_flows.cli.options import Device, DeviceOption

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def command(
    photo: Annotated[str, typer.Argument(metavar="PHOTO", help="One photo: a path or a URL.")],
    out: Annotated[
        str, typer.Option("--out", metavar="FILE", help="The picture to write: PNG, JPEG or WebP.")
    ],
    model: Annotated[
        str,
        typer.Option("--model", metavar="NAME|PATH", help="fast, default, large, hs or your own."),
    ] = "default",
    device: DeviceOption = Device.auto,
) -> None:
    """Draw a method's steps for one photo as one picture."""
    import io

    from saliency_core.errors import Forbidden, MissingFile
    from saliency_core.features.device import usable_gpus
    from saliency_core.inputs.content import read_companion
    from saliency_core.inputs.photos import decode_photo
    from saliency_core.io import files, urls
    from saliency_core.models.loading import load_model
    from saliency_core.reports.explanation import explain
    from saliency_flows.console import say

    suffix = PurePosixPath(urls.basename(out)).suffix.lower()
    if suffix not in _FORMATS or files.is_dir(out):
        raise UsageError(f"--out must name a file that ends in one of {', '.join(_FORMATS)}.")
    if files.is_dir(photo):
        raise UsageError(f"{urls.display(photo)} is a folder, and explain takes one photo.")
    try:
        data = files.read_bytes(photo)
        pixels = decode_photo(data).pixels
    except (MissingFile, Forbidden) as error:
        raise UsageError(str(error)) from None
    except PictureError as error:
        raise UsageError(f"{urls.display(photo)}: {error}") from None
    # Comparing contents catches every other spelling of the photo's path, and links to it.
    existing = files.stat(out)
    if existing and existing.size == len(data) and files.read_bytes(out) == data:
        raise UsageError("--out would overwrite the photo: choose another file.")

    encoded = io.BytesIO()
    method = load_model(model, device)
    if method.uses_backbone and device != Device.cpu and (problem := usable_gpus().problem):
        say(f"Passed over: {problem}.")
    try:
        companion = read_companion(method.companion(photo)) if method.companion else None
        explain(method, pixels, companion).save(encoded, _FORMATS[suffix], quality=92)
    except PictureError as error:
        raise UsageError(f"{urls.display(photo)}: {error}") from None
    except DeviceLost as error:
        raise SaliencyError(f"{error} Try again, or give --device cpu.") from None
    files.write_bytes(out, encoded.getvalue())
    say(f"Wrote {urls.display(out)}")
