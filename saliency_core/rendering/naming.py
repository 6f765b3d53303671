"""Where each input's outputs go, so that no two inputs share a file."""

import hashlib
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, count

from saliency_core.inputs.names import OUTPUT_FOLDERS, contained, split_suffix
from saliency_core.rendering.options import Kind, OutputOptions

OUTPUT_SUFFIXES = (".png", ".jpg", ".webp", ".tar")
LONGEST_PART = 240
"""Bytes. File systems allow 255, and a stem gains a suffix and perhaps a number."""
IGNORES_CASE = sys.platform in ("darwin", "win32")


class Stems:
    """Hands out output names without their suffix. A stem stays with its first owner.

    The first of `x.jpg` and `x.png` gets `x`, and the second `x.png`.
    """

    def __init__(self, taken: Iterable[str] = ()) -> None:
        # Hashes, since a million strings would cost the driver more than all else it holds.
        self._files: set[int] = set()
        self._folders: set[int] = set()
        for stem in taken:
            self._take(stem)

    def assign(self, name: str) -> str:
        """The stem for an input that has none yet."""
        *folders, base = contained(name).split("/")
        folder = ""
        for part in map(_shortened, folders):
            while _like_output(part) and _key(folder + split_suffix(part)[0]) in self._files:
                part += "_"
            folder += part + "/"
        short, full = (folder + _shortened(text) for text in (split_suffix(base)[0], base))
        candidates = chain([short, full], (f"{full}-{number}" for number in count(2)))
        stem = next(
            stem
            for stem in candidates
            if _key(stem) not in self._files and _key(stem) not in self._folders
        )
        self._take(stem)
        return stem

    def _take(self, stem: str) -> None:
        self._files.add(_key(stem))
        self._folders.update(map(_key, blocked_stems(stem)))


def picture_paths(stem: str, options: OutputOptions) -> dict[Kind, str]:
    """Each picture's path, relative to the output folder."""
    return {kind: f"{OUTPUT_FOLDERS[kind]}/{stem}.{options.suffix(kind)}" for kind in options.save}


def tar_path(stem: str) -> str:
    return f"{OUTPUT_FOLDERS['tar']}/{stem}.tar"


def blocked_stems(stem: str) -> Iterator[str]:
    """A folder called `a.png` takes the place of the map of `a`."""
    folder = stem.rpartition("/")[0]
    while "." in folder:
        if _like_output(folder):
            yield split_suffix(folder)[0]
        folder = folder.rpartition("/")[0]


def _like_output(name: str) -> bool:
    return name.lower().endswith(OUTPUT_SUFFIXES)


def _shortened(part: str) -> str:
    encoded = part.encode()
    if len(encoded) <= LONGEST_PART:
        return part
    start = encoded[: LONGEST_PART - 13].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(encoded).hexdigest()[:12]}"


def _key(stem: str) -> int:
    return hash(unicodedata.normalize("NFC", stem).casefold() if IGNORES_CASE else stem)
