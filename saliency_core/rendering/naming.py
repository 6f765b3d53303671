"""Where each input's outputs go, so that no two inputs share a file."""

import hashlib
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, count

from saliency_core.inputs.names import OUTPUT_FOLDERS, is_parquet, split_suffix
from saliency_core.rendering.options import Kind, OutputOptions, Shape

OUTPUT_SUFFIXES = (".png", ".jpg", ".webp", ".tar", ".parquet")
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
        *folders, base = (x if x not in ("", ".", "..") else f"_{x}_" for x in name.split("/"))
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


def picture_path(stem: str, options: OutputOptions, kind: Kind, shape: Shape | None) -> str:
    """A loose photo's picture, relative to the output folder. Each of several shapes has one."""
    folder = f"{shape.label}/" if shape and len(options.shapes) > 1 else ""
    return f"{OUTPUT_FOLDERS[kind]}/{folder}{stem}.{options.suffix(kind)}"


def field_name(options: OutputOptions, kind: Kind, shape: Shape | None) -> str:
    """A picture's name within a sample. Every sample has the same ones."""
    several = len(options.shapes) > 1 and not options.nearest_aspect
    return f"{kind}_{shape.label.replace('.', '_')}" if shape and several else kind


def field_names(options: OutputOptions) -> list[str]:
    names = (
        field_name(options, kind, shape if options.has_shape(kind) else None)
        for kind in options.save
        for shape in options.shapes
    )
    return list(dict.fromkeys(names))


def archive_path(name: str, stem: str) -> str:
    kind = "parquet" if is_parquet(name) else "tar"
    return f"{OUTPUT_FOLDERS[kind]}/{stem}.{kind}"


def asked_folders(options: OutputOptions) -> list[str]:
    """Those that a run with these options writes into."""
    kinds = (*options.save, "tar", "parquet") if options.save else ()
    return [OUTPUT_FOLDERS[kind] for kind in kinds]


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
