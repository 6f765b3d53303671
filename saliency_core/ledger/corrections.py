"""The masks that take the model's place, each named as `masks/` would name it."""

from collections.abc import Iterator

import pyarrow as pa

from saliency_core.errors import UsageError
from saliency_core.inputs.names import READABLE, split_suffix
from saliency_core.inputs.sources import among_outputs, list_pictures
from saliency_core.io import files, urls
from saliency_core.io.batches import batched
from saliency_core.ledger.database import Database

_MASKS = pa.schema(
    [
        *((name, pa.string()) for name in ("stem", "key", "name")),
        ("url", pa.binary()),
        ("size", pa.int64()),
        ("stamp", pa.string()),
    ]
)


def corrections_folder(given: urls.Location, out: str) -> str:
    """The folder of masks in, or at, what the user named. Raises UsageError."""
    folder = urls.absolute(given)
    if not files.is_dir(folder):
        raise UsageError(f"There is no folder of corrections at {urls.display(folder)}.")
    if files.is_dir(inner := urls.join(folder, "masks")):
        folder = inner
    if among_outputs(folder, out) or urls.join(out, "").startswith(urls.join(folder, "")):
        raise UsageError(
            f"This run writes into {urls.display(folder)}, so it cannot hold corrections. "
            "Move the corrected masks to a folder of their own."
        )
    return folder


def list_corrections(db: Database, folder: str | None) -> int:
    """Make the view `masks` and the table `corrections`, by stem. Returns how many there are."""
    rows = _owners(folder) if folder else ()
    tables = (pa.Table.from_pylist(batch, _MASKS) for batch in batched(rows, 16_384))
    db.view("masks", [db.spool(tables, _MASKS)], with_id=False)
    twice = (
        "SELECT min(name), max(name) FROM masks WHERE key = '' GROUP BY stem HAVING count(*) > 1"
    )
    for first, second in db.run(f"{twice} ORDER BY 1 LIMIT 1"):
        raise UsageError(f"The corrections {first} and {second} are for one photo. Remove one.")
    return db.one(
        """CREATE OR REPLACE TABLE corrections AS
        SELECT stem, key <> '' AS is_tar, list(masks) AS masks,
            'c' || md5(string_agg(concat_ws(':', name, size, stamp), '/' ORDER BY name)) AS given
        FROM masks GROUP BY ALL"""
    )


def _owners(folder: str) -> Iterator[dict[str, object]]:
    """`a/b.png` is for the photo `a/b`, or for the sample `b` of the archive `a`."""
    for name, url, size, stamp, *_ in list_pictures(folder):
        stem, suffix = split_suffix(name)
        parts = stem.split("/")
        file = {"name": name, "url": url.encode(errors="surrogateescape"), "size": size}
        for depth in range(1, len(parts) + 1) if suffix in READABLE else ():
            owner = {"stem": "/".join(parts[:depth]), "key": "/".join(parts[depth:])}
            yield file | owner | {"stamp": stamp}
