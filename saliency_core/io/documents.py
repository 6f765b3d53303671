"""The small JSON files in which runs keep their state."""

import gzip
import json
import zlib
from typing import Any

from saliency_core.errors import MissingFile, UsageError
from saliency_core.io import files, urls

FORMAT_VERSION = 1


def write_document(url: str, **fields: Any) -> None:
    files.write_bytes(url, json.dumps({"format_version": FORMAT_VERSION, **fields}).encode())


def read_document(url: str, newest: int = FORMAT_VERSION) -> dict[str, Any] | None:
    """The fields, or None if the file is missing or damaged: what it vouched for is done again."""
    try:
        data = files.read_bytes(url)
        fields = json.loads(gzip.decompress(data) if url.endswith(".gz") else data)
        version = int(fields.pop("format_version"))
    except (MissingFile, gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError):
        return None
    if version > newest:
        raise UsageError(
            f"{urls.display(url)} has format version {version}, and this release reads up to "
            f"{newest}. Upgrade saliency-flows."
        )
    return fields
