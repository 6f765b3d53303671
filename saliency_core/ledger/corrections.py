"""Finding the corrections, and the photo that each is for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from saliency_core.errors import UsageError
from saliency_core.inputs.coco import coco_samples, looks_like_coco
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import PICTURES, READABLE, folded, split_suffix
from saliency_core.inputs.sources import among_outputs, list_pictures
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched
from saliency_core.ledger.database import Database
from saliency_core.ledger.listings import ARCHIVE, SUFFIX
from saliency_core.ledger.records import mask_entry
from saliency_core.rendering.results import Row, input_of

NONE = "none"
"""In place of a folder: use no corrections, and forget those that were used."""

_MASKS = pa.schema(
    [
        *((name, pa.string()) for name in ("owner", "key", "name")),
        ("url", pa.binary()),
        ("size", pa.int64()),
        ("stamp", pa.string()),
    ]
)


def find_corrections(given: urls.Location, out: str) -> str:
    """The folder of masks, or the COCO JSON, in or at what the user named. Raises UsageError."""
    place = urls.absolute(given)
    if _is_json(place) and files.exists(place):
        return place
    if not files.is_dir(place):
        raise UsageError(
            f"There is no folder of corrections, or COCO JSON, at {urls.display(place)}."
        )
    if files.is_dir(inner := urls.join(place, "masks")):
        place = inner
    elif exports := _coco_exports(urls.join(place, "annotations")):
        if exports[1:]:
            raise UsageError(f"{urls.display(place)} holds several exports. Give one's JSON file.")
        return exports[0]
    if among_outputs(place, out) or urls.join(out, "").startswith(urls.join(place, "")):
        raise UsageError(
            f"This run writes into {urls.display(place)}, so it cannot hold corrections. "
            "Move the corrected masks to a folder of their own."
        )
    return place


def folders_of(corrections: str, root: str) -> list[str]:
    """The folders within a corpus that hold its corrections, and their copies of its photos."""
    folder = urls.parent(corrections) if _is_json(corrections) else corrections
    folders = [] if _is_json(corrections) else [folder]
    root = urls.join(root, "")
    dataset = urls.join(urls.parent(folder), "")
    if urls.basename(folder) in ("masks", "annotations") and dataset != root:
        folders.append(urls.join(dataset, "images"))
    return [x for each in folders if (x := urls.join(each, "")).startswith(root) and x != root]


def match_corrections(db: Database, place: str | None, inputs: str) -> int:
    """Make the view `masks`, and the table `corrections` by input. Returns how many have any.

    `inputs` is SQL for their names and stems. A mask goes to the one that it names most exactly.
    """
    rows = (row for mask in (_masks(place) if place else ()) for row in _owners(mask))
    tables = (pa.Table.from_pylist(batch, _MASKS) for batch in batched(rows, 16_384))
    db.view("masks", [db.spool(tables, _MASKS)], with_id=False)
    db.run(
        f"""CREATE OR REPLACE TABLE owned AS SELECT input, masks AS mask FROM masks JOIN (
            SELECT name AS input, unnest([stem, name, regexp_replace(name, '{SUFFIX}', '\\1')])
                AS spelling, unnest([0, 1, 2]) AS rank
            FROM ({inputs}) WHERE {place is not None}
        ) ON lower(nfc_normalize(spelling)) = lower(nfc_normalize(owner))
            AND (key <> '') = regexp_matches(input, '{ARCHIVE}')
        QUALIFY rank() OVER (PARTITION BY name
            ORDER BY input <> name OR NOT $by_file_name, spelling <> owner, rank) = 1""",
        by_file_name=bool(place and _is_json(place)),
    )
    for mask, *photos in db.run(
        """SELECT mask.name, min(input) AS first, max(input) AS last FROM owned
        GROUP BY 1 HAVING first <> last ORDER BY 1 LIMIT 1"""
    ):
        raise _could_be_for(mask, photos)
    for masks in db.run(
        """SELECT min(mask.name), max(mask.name) FROM owned
        GROUP BY input, mask.key HAVING count(*) > 1 ORDER BY 1 LIMIT 1"""
    ):
        raise _for_one_photo(masks)
    return db.one(
        """CREATE OR REPLACE TABLE corrections AS
        SELECT input AS name, list(mask) AS masks, 'c' || md5('opacity' || string_agg(
            concat_ws(':', mask.name, mask.size, mask.stamp), '/' ORDER BY mask.name)) AS given
        FROM owned GROUP BY ALL"""
    )


def corrections_of(db: Database, rows: Sequence[Row]) -> dict[str, Entry]:
    """After `match_corrections`: the masks of some rows of the table, by their paths."""
    inputs: dict[str, list[Row]] = {}
    for row in rows:
        inputs.setdefault(input_of(row), []).append(row)
    found = {}
    for each in db.rows("FROM corrections WHERE name IN (SELECT unnest($names))", names=[*inputs]):
        masks, name = {x["key"]: mask_entry(x) for x in each["masks"]}, each["name"]
        if "" in masks:
            found[name] = masks[""]
            continue
        masks = by_sample_key(masks, (row["path"][len(name) + 1 :] for row in inputs[name]))
        found |= {row["path"]: masks[row["key"]] for row in inputs[name] if row["key"] in masks}
    return found


def by_sample_key(masks: Mapping[str, Entry], names: Iterable[str]) -> dict[str, Entry]:
    """An archive's corrections by the keys of their samples, whose members have these names."""
    exact: dict[str, str] = {}
    loose: dict[str, set[str]] = {}
    for name in names if masks else ():
        key = split_suffix(name)[0] if split_suffix(name)[1] in PICTURES else name
        exact |= {name: exact.get(name, key), key: key}
        for spelling in (key, name):
            loose.setdefault(folded(spelling), set()).add(key)
    found: dict[str, Entry] = {}
    for spelling, mask in masks.items():
        keys = [exact[spelling]] if spelling in exact else sorted(loose.get(folded(spelling), ()))
        if keys[1:]:
            raise _could_be_for(mask.name, keys)
        if keys and found.setdefault(keys[0], mask) != mask:
            raise _for_one_photo([found[keys[0]].name, mask.name])
    return found


def _could_be_for(mask: str, photos: list[str]) -> UsageError:
    return UsageError(
        f"The correction {mask} could be for {photos[0]} or {photos[1]}. Name it exactly as one."
    )


def _for_one_photo(masks: Sequence[str]) -> UsageError:
    return UsageError(f"The corrections {masks[0]} and {masks[1]} are for one photo. Remove one.")


def _is_json(place: str) -> bool:
    return split_suffix(urls.basename(place))[1] == ".json"


def _coco_exports(folder: str) -> list[str]:
    listed = (Entry(*found[:4]) for found in listing.list_dir(folder) if _is_json(found.url))
    return [file.url for file in listed if looks_like_coco(file)]


def _masks(place: str) -> Iterator[Entry]:
    if not _is_json(place) or files.is_dir(place):
        return (x for x in list_pictures(place) if split_suffix(x.name)[1] in READABLE)
    samples = coco_samples(Entry("", place, 0, ""), None, with_photos=False)
    return (sample.pictures["mask"] for sample in samples if sample.pictures)


def _owners(mask: Entry) -> Iterator[dict[str, object]]:
    """`a/b.png` is for the photo `a/b`, or for the sample `b` of the archive `a`."""
    parts = split_suffix(mask.name)[0].split("/")
    file = mask._asdict() | {"url": mask.url.encode(errors="surrogateescape")}
    for depth in range(1, len(parts) + 1):
        yield file | {"owner": "/".join(parts[:depth]), "key": "/".join(parts[depth:])}
