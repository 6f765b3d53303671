"""Whether a file is ours to replace or delete. Nothing else decides that.

The evidence is a hash that we recorded, a list of ours that names the file, or our seal inside it.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from saliency_core.io import files
from saliency_core.io.digests import digest_of, digest_of_file

LISTED = "listed"
"""In place of a hash: the file is ours whatever it holds."""
SEALED = "sealed"
"""In place of a hash: the file is ours if it bears our seal, even a broken one."""

_BLANK = b"0" * 32
_SEAL = re.compile(rb"saliency seal ([0-9a-f]{32}) ([0-9a-f]{32})")
_FORMAT_1_SEAL = re.compile(rb"saliency[ _]records")
_SEAL_WITHIN = 1 << 20


class Found(NamedTuple):
    ours: bool
    content: str | None = None
    """The file's hash or, under a whole seal, the fingerprint of what it was made from."""


def inspect(url: str, recorded: Collection[str]) -> Found | None:
    """None if there is no file."""
    found = files.stat(url)
    if found is None:
        return None
    if LISTED in recorded or found.is_dir:
        return Found(not found.is_dir)
    if not found.size:  # nobody's data
        return Found(bool(recorded))
    if SEALED in recorded:
        return _by_seal(files.read_bytes(url))
    digest = digest_of_file(url)
    return Found(digest in recorded, digest)


def blank_seal(fingerprint: str) -> str:
    """To be put near the end of a file, before `sealed` completes it."""
    return f"saliency seal {fingerprint} {_BLANK.decode()}"


def sealed(data: bytes) -> bytes:
    """The file with its own hash in its seal."""
    start, end = _last_seal(data).span(2)  # type: ignore[union-attr]
    return data[:start] + digest_of(data).encode() + data[end:]


def _by_seal(data: bytes) -> Found:
    if seal := _last_seal(data):
        start, end = seal.span(2)
        whole = digest_of(data[:start] + _BLANK + data[end:]).encode() == seal[2]
        return Found(True, seal[1].decode() if whole else None)
    cut_short = data.startswith(b"PAR1") and not data.endswith(b"PAR1")  # unreadable for anyone
    return Found(cut_short or bool(_FORMAT_1_SEAL.search(data[-_SEAL_WITHIN:])))


def _last_seal(data: bytes) -> re.Match[bytes] | None:
    return _SEAL.match(data, max(0, data.rfind(b"saliency seal ")))
