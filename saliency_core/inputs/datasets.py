"""The photos, masks or maps at a location, whether they are loose or in tars, Parquet or COCO."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import merge
from itertools import groupby
from typing import NamedTuple

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs import names
from saliency_core.inputs.coco import coco_samples, looks_like_coco
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import file_of
from saliency_core.inputs.named_files import expand_ranges
from saliency_core.inputs.samples import Columns, Role, Stored
from saliency_core.inputs.sources import find_corpus
from saliency_core.inputs.spool import Spool
from saliency_core.inputs.tar_samples import tar_samples
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import Spread, batched, in_threads

_PACKED = (*names.TARS, ".parquet", ".json")
_SPLIT = re.compile(r"(?:^|/)(train|test|val|valid|validation)(?=[-/.])")
_LISTED_TOGETHER = 32


class Picture(NamedTuple):
    entry: Entry
    value: str | None = None
    """Of the field of its sample that was asked for."""


class Pictures:
    """Photos, masks or maps by name. They are kept on disk, as there may be millions."""

    def __init__(self, named: Iterable[tuple[str, Entry]] = ()) -> None:
        self._spool = Spool(_record(name, entry, None) for name, entry in named)

    def __len__(self) -> int:
        return len(self._spool)

    def __iter__(self) -> Iterator[tuple[str, list[Picture]]]:
        """In the order of their names."""
        return ((name, _pictures(values)) for name, values in self._spool)

    def add(self, name: str, entry: Entry, value: str | None = None) -> None:
        self._spool.add(*_record(name, entry, value))

    def first(self, name: str) -> Entry | None:
        found = (each.entry for each in _pictures(self._spool[name]))
        return min(found, key=lambda entry: not _is_readable(entry), default=None)

    def spelling(self, name: str) -> str | None:
        """The name as it is spelt here, if there is a picture of it."""
        return composed(name) if self._spool[composed(name)] else None

    def has_repeats(self) -> bool:
        return any(count > 1 for _, count in self._spool.counts())


def by_name(
    first: Pictures, second: Pictures
) -> Iterator[tuple[str, list[Picture], list[Picture]]]:
    """Every name in order, with what each has of it."""
    both = merge(((name, 0, x) for name, x in first), ((name, 1, x) for name, x in second))
    for name, found in groupby(both, lambda each: each[0]):
        sides = {side: pictures for _, side, pictures in found}
        yield name, sides.get(0, []), sides.get(1, [])


def the_one(pictures: list[Picture]) -> Picture:
    """The one picture of a name. A raw file beside its JPEG does not count."""
    if not pictures[1:]:
        return pictures[0]
    readable = [x for x in pictures if _is_readable(x.entry)]
    if len(readable) == 1:
        return readable[0]
    first, second, *_ = (each.entry for each in readable or pictures)
    where = urls.display(file_of(first.url))
    if first.name == second.name:
        raise UsageError(f"Two samples of {where} are called {first.name}: rename or remove one.")
    raise UsageError(
        f"{where} and {second.name} differ only in their suffix, "
        "so it is unclear which to pair: rename or remove one."
    )


def is_packed(location: urls.Location) -> bool:
    """Whether a location names tars, Parquet files or COCO JSON, and not a folder."""
    url = urls.absolute(location)
    return urls.display(url).lower().endswith(_PACKED) and not files.is_dir(url)


def packed_pictures(
    location: urls.Location,
    roles: Iterable[Role],
    columns: Columns,
    spread: Spread = in_threads,
) -> dict[Role, Pictures]:
    """For each role, what the tars, Parquet files or COCO JSON at or below a location hold."""
    found: dict[Role, Pictures] = {role: Pictures() for role in roles}
    listed = _packed_files(urls.absolute(location))
    for file, (key, pictures, value) in _samples(listed, columns, spread):
        for role in found.keys() & pictures.keys():
            shard = names.split_suffix(file.name)[0]
            by_shard = columns.group == "shard" and not value
            found[role].add(key, pictures[role], shard if by_shard else value)
    if listed[1:] and any(each.has_repeats() for each in found.values()):
        stems = {file.url: names.split_suffix(file.name)[0] for file in listed}
        return {role: _under_files(each, stems) for role, each in found.items()}
    return found


def _record(name: str, entry: Entry, value: str | None) -> tuple[str, object]:
    return composed(name), (tuple(entry), value)


def composed(name: str) -> str:
    """macOS spells accents apart from their letters, and others do not."""
    return unicodedata.normalize("NFC", name)


def _is_readable(entry: Entry) -> bool:
    return names.split_suffix(entry.name)[1] in names.READABLE


def _pictures(values: list[tuple[tuple, str | None]]) -> list[Picture]:
    return [Picture(Entry(*entry), value) for entry, value in values]


def _under_files(pictures: Pictures, stems: dict[str, str]) -> Pictures:
    """Where every file counts its keys from 0, only the file's name tells samples apart."""
    renamed = Pictures()
    for name, same in pictures:
        for entry, value in same:
            stem = stems[file_of(entry.url)]
            renamed.add(f"{stem}/{name}", entry._replace(name=f"{stem}/{entry.name}"), value)
    return renamed


def _samples(
    listed: list[Entry], columns: Columns, spread: Spread
) -> Iterator[tuple[Entry, Stored]]:
    for batch in batched(listed, _LISTED_TOGETHER):
        # A tar has no index, so a remote one is read whole, and best on the workers.
        far = batch[0].is_tar and not urls.is_local(batch[0].url)
        found = (
            spread(partial(_all_of, columns), batch) if far else map(partial(_of, columns), batch)
        )
        for file, samples in zip(batch, found, strict=True):
            yield from ((file, sample) for sample in samples)


def _all_of(columns: Columns, file: Entry) -> list[Stored]:
    return list(_of(columns, file))


def _of(columns: Columns, file: Entry) -> Iterator[Stored]:
    """A damaged file gives what is whole in it, and one sample that fails with the cause."""
    try:
        if file.is_tar:
            yield from tar_samples(file, columns.group)
        elif file.name.lower().endswith(".json"):
            yield from coco_samples(file, columns.group)
        else:
            from saliency_core.inputs.parquet_samples import parquet_samples

            yield from parquet_samples(file, columns)
    except PictureError as error:
        damaged = file._replace(problem=str(error))
        yield Stored(file.name, {"photo": damaged, "mask": damaged, "map": damaged})


def _packed_files(url: str) -> list[Entry]:
    corpus = find_corpus(url)
    if corpus.kind not in ("folder", "glob"):
        named = list(expand_ranges(url)) if corpus.kind == "range" else [url]
        return list(in_threads(partial(_named_file, corpus.root), named))
    packed = [_entry(found) for found in corpus._files(in_threads) if _may_be_packed(found)]
    for suffixes in (names.TARS, ".parquet"):  # img2dataset puts a table beside each tar
        if found := sorted(x for x in packed if x.name.lower().endswith(suffixes)):
            _check_one_split(found, url)
            return found
    exports = sorted(filter(looks_like_coco, packed))
    if exports[1:]:
        raise UsageError(
            f"{urls.display(url)} has both {exports[0].name} and {exports[1].name}: "
            "give the JSON file that you mean."
        )
    return exports


def _named_file(root: str, url: str) -> Entry:
    if not (found := files.stat(url)):
        raise UsageError(f"There is no file at {urls.display(url)}.")
    name = urls.display(url).removeprefix(urls.display(root))
    return Entry(names.contained(name), url, found.size, found.stamp)


def _may_be_packed(found: listing.FileInfo) -> bool:
    return found.name.lower().endswith(_PACKED) and not names.is_system_file(found.name)


def _entry(found: listing.FileInfo) -> Entry:
    return Entry(names.printable(found.name), found.url, found.size, found.stamp)


def _check_one_split(packed: list[Entry], url: str) -> None:
    splits = {found[1]: file.name for file in packed if (found := _SPLIT.search(file.name))}
    if len(splits) > 1:
        first, second, *_ = splits.values()
        raise UsageError(
            f"{urls.display(url)} holds several splits, such as {first} and {second}: choose one "
            "with its folder or a pattern, such as 'data/test-*.parquet'."
        )
