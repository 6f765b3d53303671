"""Where a user's precomputed contours lie, for recipes with `regions.contours = "ucm2"`."""

from saliency_core.errors import PictureError
from saliency_core.inputs.names import split_suffix
from saliency_core.io import files, urls

_LARGEST_FILE = 1 << 30


def ucm2_url(photo: urls.Location) -> str:
    """`ucm2/a/x.mat` for `images/a/x.jpg`; beside a photo that is in no folder named `images`."""
    before, found, after = split_suffix(urls.absolute(photo))[0].rpartition("/images/")
    return f"{before}/ucm2/{after}.mat" if found else f"{after}.mat"


def read_ucm2_file(url: str) -> bytes:
    found = files.stat(url)
    if found is None or found.is_dir:
        raise PictureError(f"No ucm2: there is no file at {urls.display(url)}.")
    if found.size > _LARGEST_FILE:
        raise PictureError(f"Too large: a ucm2 file can have {_LARGEST_FILE >> 30} GiB.")
    return files.read_bytes(url) if found.size else b""
