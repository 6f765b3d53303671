"""Whether a corpus is the one whose outputs a folder holds, though it may have moved."""

import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.content import read_photos, reading
from saliency_core.inputs.sources import Corpus
from saliency_core.io import urls
from saliency_core.io.digests import digest_of, digest_of_file
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import state_url
from saliency_core.ledger.database import Database
from saliency_core.ledger.records import entry_of

_SAMPLED_PHOTOS, _SAMPLED_TARS = 32, 3
_NEARLY_ALL = 0.9


class Source(NamedTuple):
    """A corpus as the ledger knows it: by hashes, for a URL may hold a secret."""

    root: str = ""
    origin: str = "given"
    selection: str = "list:"

    @classmethod
    def of(cls, corpus: Corpus) -> "Source":
        root = os.path.realpath(corpus.root) if urls.is_local(corpus.root) else corpus.root
        origin, selection = (
            digest_of(urls.display(text).encode(errors="surrogateescape"))[:12]
            for text in (root, corpus.selection)
        )
        return cls(corpus.root, origin, f"{corpus.kind}:{selection}")


@dataclass
class History:
    """What a folder knows of its earlier runs, beside the ledger."""

    moves: dict[str, str] = field(default_factory=dict)
    """For each origin that has moved, the newest one."""
    format_1_selection: str = "unknown:"
    shipped: dict[str, str] = field(default_factory=dict)
    """For each model's id, the shipped name by which it was asked for."""
    roots: dict[str, str] = field(default_factory=dict)
    """Each origin's folder, without its secrets, so that `review` can find the photos."""
    model: str | None = None
    """The name or the folder of the last run's model."""
    corrections: str | None = None

    @classmethod
    def read(cls, out: str) -> "History":
        return cls(**read_document(state_url(out, "history.json")) or {})

    def save(self, out: str) -> None:
        if self != History.read(out):
            write_document(state_url(out, "history.json"), **vars(self))

    @property
    def last_model(self) -> str | None:
        """Releases up to 0.2.0 noted only the names of shipped models."""
        names = set(self.shipped.values())
        return self.model or (names.pop() if len(names) == 1 else None)

    def origins(self, source: Source) -> list[str]:
        return [source.origin, *(old for old, new in self.moves.items() if new == source.origin)]


def recognise(db: Database, source: Source, history: History, out: str) -> None:
    """Note the origins that this corpus has moved from. Refuse to replace another's outputs."""
    if not db.one("SELECT count(*) FROM matched WHERE elsewhere AND entry IS NOT NULL"):
        return
    by_origin = """SELECT origin, count(*), count(entry), count(*) FILTER (unchanged)
        FROM records JOIN (FROM matched WHERE elsewhere) ON id = record
        GROUP BY ALL HAVING count(entry) > 0"""
    for origin, held, shared, unchanged in db.run(by_origin):
        same, differing = _compare_some(db, source.root, origin)
        if (
            differing
            and unchanged + (shared - unchanged) * same / (same + len(differing)) < shared / 2
        ):
            raise UsageError(
                f"{urls.display(out)} holds the outputs of another corpus, whose {differing[0]} is "
                "a different picture. Choose another --out, or give --replace to overwrite them."
            )
        if shared >= held / 2:
            history.moves |= dict.fromkeys(history.origins(Source("", origin)), source.origin)
            if not origin and shared >= _NEARLY_ALL * held:
                history.format_1_selection = source.selection


def belongs(source: Source, history: History) -> tuple[str, dict[str, Any]]:
    """SQL for the records that this corpus would list, if their inputs were still there."""
    condition = """origin IN (SELECT unnest($origins::VARCHAR[])) AND (
        coalesce(selection, $unknown) = $selection
        OR $selection LIKE 'folder:%' AND coalesce(selection, $unknown) NOT LIKE 'list:%')"""
    values = {"selection": source.selection, "unknown": history.format_1_selection}
    return condition, values | {"origins": history.origins(source)}


def _compare_some(db: Database, root: str, origin: str) -> tuple[int, list[str]]:
    """Of some namesakes that look changed: how many are the same file, and which are not."""
    namesakes = f"""SELECT l.*, r.digest, r.signature FROM matched
        JOIN listed l ON l.id = entry JOIN records r ON r.id = record
        WHERE elsewhere AND NOT unchanged AND origin = $origin
        ORDER BY hash(name) LIMIT {_SAMPLED_PHOTOS}"""
    rows = sorted(db.rows(namesakes, origin=origin), key=lambda row: row["name"])
    photos = [row for row in rows if not row["is_tar"]]
    contents = read_photos([entry_of(row, root) for row in photos])
    found = [(row, content.digest) for row, content in zip(photos, contents, strict=True)]
    found += [
        (row, _tar_digest(row, root)) for row in [x for x in rows if x["is_tar"]][:_SAMPLED_TARS]
    ]
    # A Parquet file's digest may go on to say which of its pictures were read.
    alike = [(row["name"], x == row["digest"].partition("-")[0]) for row, x in found if x]
    return sum(same for _, same in alike), [name for name, same in alike if not same]


def _tar_digest(row: dict[str, Any], root: str) -> str | None:
    entry = entry_of(row, root)
    if entry.stamp and row["signature"] and not row["signature"].startswith(f"{entry.size}:"):
        return "of another size"
    try:
        with reading(entry):
            return digest_of_file(entry.url)
    except PictureError:
        return None
