"""Which inputs `predict` must work on: the listing, less what the ledger shows to be done."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow.parquet as pq

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS
from saliency_core.io import files, urls
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.lease import Lease
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.listings import SUFFIX
from saliency_core.ledger.migration import SHIPPED_IN_FORMAT_1
from saliency_core.ledger.origins import History, Source, belongs, recognise
from saliency_core.ledger.records import ROWS_FOLDER, Record, Shard, entry_of, from_row, pack
from saliency_core.ledger.stems import assign_stems
from saliency_core.ledger.writer import remove_outputs
from saliency_core.rendering.options import OutputOptions

OnModelChange = Literal["refuse", "keep", "redo"]
RELEASE = version("saliency-flows")


@dataclass(frozen=True)
class Request:
    """What a run is asked for."""

    source: Source
    model: str
    options: OutputOptions
    shipped_name: str | None = None
    on_model_change: OnModelChange = "refuse"
    prune: bool = False
    replace: bool = False


class Workload(NamedTuple):
    inputs: int
    bytes: int
    untried: int
    """Those that are more than a failure to be tried again."""


class Plan:
    """Made from the views `listed`, `present` and `records`. Any size of corpus fits."""

    def __init__(self, ledger: Ledger, lease: Lease, request: Request) -> None:
        self.notes: list[str] = []
        """What the user should be told."""
        self._ledger, self._db, self._request = ledger, ledger.db, request
        self._history = History.read(ledger.out)
        self._match()
        keep = self._keeps_other_models()
        if not request.replace:
            recognise(self._db, request.source, self._history, ledger.out)
        self.pruned = self._prune(lease) if request.prune else 0
        self._history.save(ledger.out)
        self.absent = self._db.one("SELECT count(*) FROM matched WHERE entry IS NULL AND made")
        """Inputs of earlier runs that are not in the corpus now, pruned or not."""
        self._find_pending(keep)

    def shards(self, tars: bool, size: int) -> Iterator[Shard]:
        for path in self._pending[tars]:
            with pq.ParquetFile(path) as file:
                for rows in file.iter_batches(size * max(1, 4096 // size), use_threads=False):
                    for start in range(0, rows.num_rows, size):
                        part = rows.slice(start, size)
                        yield Shard(part.num_rows, pack(part))

    def example(self) -> Entry | None:
        """An input that the listing has seen."""
        rows = self._db.rows("FROM listed WHERE stamp <> '' LIMIT 1")
        return next((entry_of(row, self._request.source.root) for row in rows), None)

    def untouched_failures(self, most: int) -> list[tuple[str, str]]:
        """Some of the failures that are not worth another download."""
        known = f"""FROM records SEMI JOIN (FROM decided WHERE NOT pending AND failed > 0)
            ON id = record ORDER BY input LIMIT {most}"""
        rows = self._db.rows(known) if self.failed else ()
        return [failure for row in rows for failure in from_row(row).failures][:most]

    def _match(self) -> None:
        request = self._request
        self._db.run(
            """CREATE TABLE matched AS
            SELECT l.id AS entry, r.id AS record, is_tar, size, succeeded, failed,
                made, elsewhere, same_options, same_model, has_error, crashes,
                l.signature <> '' AND l.signature = r.signature AS unchanged,
                known_bad = $release || ':' || l.signature AS known_bad
            FROM (
                SELECT id, name, is_tar, size, if(stamp = '', '', size || ':' || stamp) AS signature
                FROM listed
            ) l FULL JOIN (
                SELECT id, input, signature, known_bad, succeeded, failed,
                    digest <> '' AS made, error <> '' AS has_error,
                    made AND NOT list_contains($origins, origin) AS elsewhere,
                    options = $options AS same_options, model = $model AS same_model,
                    if(failed = 0, 0, (error LIKE 'Crash%')::INT
                        + len([x FOR x IN failed_samples IF x.cause LIKE 'Crash%']))::INT AS crashes
                FROM records
            ) r ON name = input""",
            release=RELEASE,
            origins=self._history.origins(request.source),
            options=request.options.digest,
            model=request.model,
        )
        self._db.run("CREATE VIEW absent AS SELECT record AS id FROM matched WHERE entry IS NULL")

    def _keeps_other_models(self) -> bool:
        request, history = self._request, self._history
        is_news = request.model not in history.shipped
        if request.shipped_name:
            history.shipped[request.model] = request.shipped_name
        if request.on_model_change != "refuse":
            return request.on_model_change == "keep"
        others = self._db.run(
            """SELECT model, bool_or(entry IS NOT NULL) AS listed FROM records
            JOIN (FROM matched WHERE made AND NOT same_model AND NOT has_error) ON id = record
            GROUP BY ALL ORDER BY listed DESC, model"""
        )
        if self._db.one("SELECT bool_or(same_model) FROM matched"):
            others = [(model, listed) for model, listed in others if listed]
        for model, _ in others:
            name = (SHIPPED_IN_FORMAT_1 | history.shipped).get(model)
            if name is None or name != request.shipped_name:
                raise UsageError(
                    f"{urls.display(self._ledger.out)} holds results of the model {model}, not "
                    f"{request.model}. Give --on-model-change keep or redo, or another --out."
                )
        if others and is_news:
            self.notes.append(
                f"The model {request.shipped_name} is now {request.model}. Photos that "
                f"{others[0][0]} made are kept; --on-model-change redo computes them again."
            )
        return True

    def _prune(self, lease: Lease) -> int:
        db, out = self._db, self._ledger.out
        if gaps := db.run("SELECT name FROM listed WHERE problem <> '' ORDER BY name LIMIT 1"):
            self.notes.append(f"Nothing is pruned, because {gaps[0][0]} could not be listed.")
            return 0
        ours, values = belongs(self._request.source, self._history)
        if self._request.replace:
            ours, values = "true", {}
        elif db.one("SELECT count(*) FROM matched WHERE entry IS NULL AND made") and not db.one(
            f"SELECT count(*) FROM records WHERE {ours}", **values
        ):
            raise UsageError(
                f"{urls.display(out)} holds the outputs of another corpus, and --prune would "
                "delete them. Leave it out, or add --replace if this corpus takes that one's place."
            )
        pruned = 0

        def removed() -> Iterator[Record]:
            nonlocal pruned
            gone = db.rows(f"FROM records SEMI JOIN absent USING (id) WHERE {ours}", **values)
            for batch in batched(map(from_row, gone), 2000):
                lease.confirm()
                list(overlapped(lambda old: remove_outputs(out, old.outputs), batch, out))
                for folder in {path.rpartition("/")[0] for old in batch for path in old.outputs}:
                    files.remove_empty(urls.join(out, folder), up_to=out)
                pruned += sum(bool(old.digest) for old in batch)
                yield from (Record(old.input, "", removed=True) for old in batch)

        self._ledger.write(removed(), lease, lease.permit.run)
        return pruned

    def _find_pending(self, keep: bool) -> None:
        db, kinds = self._db, (*self._request.options.save, "tar")
        folders = "|".join([*(OUTPUT_FOLDERS[kind] for kind in kinds), ROWS_FOLDER])
        db.run(
            f"""CREATE TABLE incomplete AS SELECT DISTINCT id
            FROM (SELECT id, unnest(outputs).path AS path FROM records)
            ANTI JOIN (FROM present WHERE size > 0) USING (path)
            WHERE regexp_matches(path, '^({folders})/');

            CREATE VIEW decided AS SELECT *,
                NOT coalesce(if(failed = 0, reusable AND unchanged,
                    known_bad AND (reusable OR has_error)), false) AS pending
            FROM (SELECT *, coalesce(same_options AND ({keep} OR same_model)
                    AND record NOT IN (FROM incomplete), false) AS reusable
                FROM matched WHERE entry IS NOT NULL)"""
        )
        self.done = self.failed = self.known_crashes = 0
        """The first two count the photos that need no work."""
        self.workload = dict.fromkeys((False, True), Workload(0, 0, 0))
        """Of loose photos, and of tars."""
        groups = db.run(
            """SELECT pending, is_tar, record IS NULL, count(*), sum(size),
                count(*) FILTER (coalesce(failed, 0) = 0), sum(if(has_error, 0, succeeded)),
                sum(failed), coalesce(sum(crashes), 0)
            FROM decided GROUP BY ALL ORDER BY ALL"""
        )
        if any(is_new for _, _, is_new, *_ in groups):
            self._name_new_inputs()
        self._pending: dict[bool, list[Path]] = {False: [], True: []}
        for pending, tars, is_new, *workload, done, failed, crashes in groups:
            if pending:
                self.workload[tars] = Workload(
                    *map(sum, zip(self.workload[tars], workload, strict=True))
                )
                self._pending[tars].append(db.export(_NEW if is_new else _KNOWN, tars=tars))
                self.known_crashes += crashes
            else:
                self.done, self.failed = self.done + done, self.failed + failed

    def _name_new_inputs(self) -> None:
        db = self._db
        new = "listed"
        if db.one("SELECT count(record) FROM matched"):
            new += " SEMI JOIN (FROM matched WHERE record IS NULL) ON id = entry"
        short = rf"regexp_replace(name, '{SUFFIX}', '\1')"
        db.view("new", [db.export(f"SELECT *, {short} AS short FROM {new}")], with_id=False)
        assign_stems(db)
        # On a local disk, looking just before each write costs nothing.
        vacant = "false" if urls.is_local(self._ledger.out) else _VACANT
        db.run(
            f"""CREATE VIEW named AS SELECT *, {vacant} AS vacant FROM (
                SELECT new.*, coalesce(stem, short) AS stem
                FROM new LEFT JOIN special USING (id))"""
        )


_ENTRY = "name, url, l.size, stamp, companion, problem"
_VACANT = r"""hash(stem) NOT IN (
    SELECT hash(regexp_replace(path, '^[^/]*/(.*)\.[^./]*$', '\1')) FROM present)"""
_NEW = f"""SELECT {_ENTRY}, stem, false AS reusable, vacant
    FROM named l WHERE is_tar = $tars ORDER BY name"""
_KNOWN = f"""SELECT {_ENTRY}, reusable, false AS vacant, r.*
    FROM (SELECT entry, record, reusable FROM decided WHERE pending AND is_tar = $tars)
    JOIN listed l ON l.id = entry JOIN records r ON r.id = record ORDER BY name"""
