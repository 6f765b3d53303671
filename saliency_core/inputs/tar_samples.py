"""A WebDataset tar as a dataset: `KEY.jpg` with `KEY.mask.png`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import READABLE, split_suffix
from saliency_core.inputs.samples import (
    Role,
    Stored,
    as_text,
    map_names,
    mask_names,
    member,
    version_of,
)
from saliency_core.inputs.tar_index import Member
from saliency_core.inputs.tars import ReadRange, open_tar
from saliency_core.io import files, urls

_LOSSLESS = (".png", ".bmp")


def tar_samples(file: Entry, field: str | None) -> Iterator[Stored]:
    """Raises PictureError after the whole samples of a damaged tar."""
    version = version_of(file)
    tar = open_tar(file.url, version)
    read = tar.read if tar.copy else partial(files.read_range, file.url)

    def entry(key: str, found: Member) -> Entry:
        name = key + split_suffix(found.name)[1]
        if tar.compressed:
            return member(file, name, found.size, "unpacked", version, found.start, found.size)
        return member(file, name, found.size, "bytes", found.start, found.size)

    for first, members in tar.groups:
        for key, parts in _by_key(first, [each for each in members if each.size >= 0]).items():
            pictures = {role: entry(key, found) for role, found in _roles(file, parts).items()}
            yield Stored(key, pictures, _value(parts, field, read) if field else None)
    if tar.damage:
        raise PictureError(tar.damage)


def _by_key(key: str, members: list[Member]) -> dict[str, dict[str, Member]]:
    """Members by key and ending. In a tar of ordinary files, a key may hold dots: `v1.2.jpg`."""
    stems = {split_suffix(each.name)[0] for each in members}
    longer = {stem for stem in stems if f"{stem}.mask" in stems and not stem.endswith(".input")}
    keys = sorted({key, *longer}, key=len, reverse=True)
    samples: dict[str, dict[str, Member]] = {}
    for each in members:
        own = next((one for one in keys if each.name.startswith(f"{one}.")), key)
        samples.setdefault(own, {})[each.name[len(own) + 1 :].lower()] = each
    return samples


def _roles(file: Entry, parts: dict[str, Member]) -> dict[Role, Member]:
    named: dict[str, list[Member]] = {}
    for ending, found in parts.items():
        label, _, suffix = ending.rpartition(".")
        if f".{suffix}" in READABLE:
            named.setdefault(label, []).append(found)
    plain = named.pop("", []) or named.pop("image", []) or named.pop("photo", [])
    plain.sort(key=lambda found: found.name.lower().endswith(_LOSSLESS))
    masks = [found for label in mask_names([*named]) for found in named[label]]
    if not masks:  # as in a folder, the PNG beside a JPEG
        masks = [found for found in plain[1:] if found.name.lower().endswith(_LOSSLESS)]
    if masks[1:]:
        raise UsageError(
            f"Both {masks[0].name} and {masks[1].name} in {urls.display(file.url)} could be the "
            "mask: call the one that is KEY.mask.png."
        )
    maps = [found for label in map_names([*named]) for found in named[label]]
    candidates: dict[Role, list[Member]] = {"photo": plain, "mask": masks, "map": maps or plain}
    return {role: found[0] for role, found in candidates.items() if found}


def _value(parts: dict[str, Member], field: str, read: ReadRange) -> str | None:
    """The text of a member such as `KEY.cls`, or a field of `KEY.json`."""
    if found := parts.get(field.lower()):
        return as_text(read(found.start, min(found.size, 1000)).decode(errors="replace").strip())
    if found := parts.get("json"):
        with suppress(ValueError, AttributeError, RecursionError):
            return as_text(json.loads(read(found.start, found.size)).get(field))
    return None
