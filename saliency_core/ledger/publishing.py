"""`results/`: the ledger's rows, in buckets by a hash of the input's name.

An input is in one bucket only, so a reader never meets it twice while buckets are replaced.
"""

import re
from collections.abc import Iterable
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from saliency_core.errors import UsageError
from saliency_core.inputs.names import is_archive
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import Lease
from saliency_core.io.ownership import SEALED, blank_seal, inspect, sealed
from saliency_core.ledger.archive_rows import StoredRows
from saliency_core.ledger.copied_columns import Types, stored_types, with_copied_columns
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.records import ROWS_FOLDER, SLOT_BITS
from saliency_core.rendering.results import SCHEMA, Row, failed_row, to_table

BUCKET_ROWS = 65_536
_BUCKET = re.compile(r"results(?:-(\d+)-of-(\d+))?\.parquet")
_ROWS_PATH = f"[x.path FOR x IN outputs IF starts_with(x.path, '{ROWS_FOLDER}/')][1]"
_SHOWN = """(SELECT *, slot >> $shift AS bucket FROM records ANTI JOIN absent USING (id)
    WHERE digest <> '' OR error <> '')"""

Bucket = tuple[int, int]
"""Its number, and how many there are: a power of two."""


def sealed_fingerprint(url: str) -> str | None:
    """What a file of ours was made from, if it is there and whole. Raises for another's file."""
    found = inspect(url, [SEALED])
    if found and not found.ours:
        raise UsageError(
            f"{urls.display(url)} is not as `predict` writes it, and will not be replaced. "
            "Move it away, or choose another --out."
        )
    return found.content if found else None


def stored_buckets(out: str) -> dict[Bucket, str | None]:
    """With the fingerprint of each."""
    listed = listing.list_dir(urls.join(out, "results"))
    named = filter(None, (_BUCKET.fullmatch(found.name) for found in listed))
    buckets = [(int(name[1] or 0), int(name[2] or 1)) for name in named]
    found = overlapped(sealed_fingerprint, (_url(out, bucket) for bucket in buckets), out)
    return dict(zip(buckets, found, strict=True))


class Publisher:
    def __init__(
        self,
        ledger: Ledger,
        lease: Lease,
        stored: dict[Bucket, str | None],
        model: str,
        expected: int,
    ) -> None:
        """`expected` is how many rows there will be, as far as is known."""
        self._ledger, self._lease, self._stored = ledger, lease, stored
        self._model, self._expected = model, expected
        self.stored_rows = StoredRows(ledger.out, ledger.db)
        self._published = ""
        self._types: Types | None = None

    def publish(self) -> str:
        """Replace the buckets whose rows have changed. Returns a fingerprint of them all."""
        self._ledger.fold(self._lease)
        if not self._ledger.refresh() and self._published:
            return self._published
        self._published = ""
        db = self._ledger.db
        rows = db.one("SELECT coalesce(sum(succeeded + failed), 0) FROM records")
        bits = min((max(rows, self._expected, 1) - 1) // BUCKET_ROWS, 2**SLOT_BITS - 1).bit_length()
        count = max(1 << bits, *(total for _, total in self._stored), 1)
        shift = SLOT_BITS + 1 - count.bit_length()
        sums = f"SELECT bucket, sum(result_hash), bool_or(error <> '') FROM {_SHOWN} GROUP BY ALL"
        described = {
            number: f"{total} {self._model if has_failures else ''}"
            for number, total, has_failures in db.run(sums, shift=shift)
        }
        # A lone file has just the columns that its rows need. Several gain a new one together.
        if count > 1 and self._types is None:
            first = next(iter(self._stored), None)
            self._types = stored_types(_url(self._ledger.out, first)) if first else {}
        while (wanted := self._replace_stale(described, count, shift)) is None:
            pass
        self._published = digest_of("".join(wanted.values()).encode())
        return self._published

    def _replace_stale(
        self, described: dict[int, str], count: int, shift: int
    ) -> dict[int, str] | None:
        """Returns each bucket's fingerprint, or None if the columns changed on the way."""
        known = self._types or {}
        columns = f"{len(SCHEMA)} {sorted(known.items())}"
        texts = (f"{n} {count} {columns} {described.get(n)}" for n in range(count))
        wanted = dict(enumerate(digest_of(text.encode()) for text in texts))
        stale = [n for n in wanted if self._stored.get((n, count)) != wanted[n]]
        for number, rows in self._tables(stale, shift):
            table, types = with_copied_columns(rows, known)
            if count > 1 and types != known:
                self._types = types
                return None
            self._replace((number, count), table, wanted[number])
        return wanted

    def _tables(self, numbers: list[int], shift: int) -> Iterable[tuple[int, pa.Table]]:
        if not numbers:
            return
        query = f"""SELECT bucket, input, error, result, {_ROWS_PATH} AS tar_rows FROM {_SHOWN}
            WHERE $stale[bucket + 1] ORDER BY bucket, input"""
        empty = set(numbers)
        stale = [number in empty for number in range(max(numbers) + 1)]
        pieces = (
            (number, rows.filter(pc.equal(rows["bucket"], number)))
            for rows in self._ledger.db.batches(query, shift=shift, stale=stale)
            for number in rows["bucket"].unique().to_pylist()
        )
        for number, group in groupby(pieces, lambda piece: piece[0]):
            empty.remove(number)
            yield number, pa.concat_tables(x for _, rows in group for x in self._results(rows))
        yield from ((number, to_table([])) for number in empty)

    def _results(self, records: pa.RecordBatch) -> Iterable[pa.Table]:
        """In the records' order. A photo's row is passed on as it is, without a look at it."""
        plain = pa.Table.from_struct_array(records["result"]).cast(SCHEMA)
        special = pc.or_(pc.not_equal(records["error"], ""), records["tar_rows"].is_valid())
        places = pc.indices_nonzero(special)
        others = records.select(["input", "error", "tar_rows"]).take(places).to_pylist()
        start = 0
        failed: list[Row] = []
        for place, (name, error, rows) in zip(
            places.to_pylist(), map(dict.values, others), strict=True
        ):
            if failed and (place > start or not error):
                yield to_table(failed)
                failed = []
            yield plain[start:place]
            start = place + 1
            if error:
                tar = name if is_archive(name) else None
                failed.append(failed_row(name, error, self._model, tar))
            else:
                yield self.stored_rows.read(rows).select(SCHEMA.names)
        yield to_table(failed)
        yield plain[start:]

    def _replace(self, bucket: Bucket, table: pa.Table, fingerprint: str) -> None:
        sink, out = pa.BufferOutputStream(), self._ledger.out
        with pq.ParquetWriter(sink, table.schema, compression="zstd") as writer:
            writer.write_table(table.combine_chunks())
            writer.add_key_value_metadata({"saliency_seal": blank_seal(fingerprint)})
        self._lease.confirm()
        number, count = bucket
        # A bucket that is being split goes first. For a moment some of its rows are missing.
        for total in (1 << bits for bits in range(count.bit_length() - 1)):
            if (wider := (number * total // count, total)) in self._stored:
                files.remove(_url(out, wider))
                del self._stored[wider]
        files.write_bytes(_url(out, bucket), sealed(sink.getvalue().to_pybytes()))
        self._stored[bucket] = fingerprint


def _url(out: str, bucket: Bucket) -> str:
    name = "results" if bucket[1] == 1 else "results-{:05d}-of-{:05d}".format(*bucket)
    return urls.join(out, "results", f"{name}.parquet")
