"""Format 1's markers and claims, as rows of the ledger."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from saliency_core.io import listing
from saliency_core.io.documents import read_document
from saliency_core.io.lease import state_url
from saliency_core.io.markers import read_markers
from saliency_core.ledger.records import Record, to_table

SHIPPED_IN_FORMAT_1 = {"default-334f427fa5c7": "default", "hs-44bc59e98ed5": "hs"}
"""Format 1 did not record by which name a model had been asked for."""

_CLAIMS_RUN = 10**11
"""Above every marker's number, and below every later run's."""


class Migrated(NamedTuple):
    url: str
    kind: str
    run: int
    rows: pa.Table | None
    """None if the file is damaged."""


def format_1_files(out: str) -> Iterator[Migrated]:
    for url, number, entries in read_markers(state_url(out, "markers")):
        records = (_record(name, fields) for name, fields in (entries or {}).items())
        yield Migrated(
            url, "records", number, None if entries is None else to_table(records, number)
        )
    for found in listing.list_dir(state_url(out, "claims")):
        claimed = (read_document(found.url) or {}).get("inputs", {})
        records = (Record(name, **fields) for name, fields in claimed.items())
        yield Migrated(found.url, "claims", _CLAIMS_RUN, to_table(records, _CLAIMS_RUN))


def _record(name: str, fields: dict[str, Any] | None) -> Record:
    if fields is None:
        return Record(name, "", removed=True)
    same = ("stem", "digest", "model", "options", "outputs", "succeeded", "error")
    return Record(
        name,
        signature=fields["sighting"],
        result=fields["row"] or None,
        failed_samples=[
            (place.partition("/")[2], cause) for place, cause in fields["failed_samples"].items()
        ],
        **{key: fields[key] for key in same},
    )
