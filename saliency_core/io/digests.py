"""Hashes of content: the first 128 bits of SHA-256."""

import hashlib
from typing import IO

from saliency_core.io import files

_DIGITS = 32


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def digest_of_stream(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()[:_DIGITS]


def digest_of_file(url: str) -> str:
    with files.open_read(url) as file:
        return digest_of_stream(file)
