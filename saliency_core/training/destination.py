"""Whether a model can be saved, found before it is trained."""

from saliency_core.errors import StorageError, UsageError
from saliency_core.io import files, urls


def check_writable(folder: urls.Location) -> None:
    """Write a file there, and leave nothing."""
    folder = urls.absolute(folder)
    probe = urls.join(folder, files.partial_name())
    try:
        existing = nearest_existing(folder)
        files.write_bytes(probe, b"")
        files.remove(probe)
    except StorageError as error:
        cause = str(error).replace(urls.display(probe), urls.display(folder))
        raise UsageError(f"The model cannot be saved. {cause}") from None
    files.remove_empty(folder, up_to=existing)


def nearest_existing(folder: str) -> str:
    """A local folder, or the first of its parents that is there."""
    while urls.is_local(folder) and not files.exists(folder):
        folder = urls.parent(folder)
    return folder
