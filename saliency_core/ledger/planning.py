"""Which inputs `predict` must work on: the listing, less what the ledger shows to be done."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow.parquet as pq

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.lease import Lease
from saliency_core.ledger.corrections import match_corrections
from saliency_core.ledger.kept import BLOCK_OF, list_blocks
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.listings import SUFFIX
from saliency_core.ledger.migration import SHIPPED_IN_FORMAT_1
from saliency_core.ledger.origins import History, Source, belongs, recognise
from saliency_core.ledger.records import ROWS_FOLDER, Record, Shard, entry_of, from_row, pack
from saliency_core.ledger.stems import assign_stems
from saliency_core.ledger.writer import remove_outputs
from saliency_core.rendering.naming import asked_folders
from saliency_core.rendering.options import OutputOptions

OnModelChange = Literal["refuse", "keep", "redo"]
RELEASE = version("saliency-flows")
LIMITED_TARS = 16
"""A limit is spread over so many archives, since each must be read whole."""
_BOTH = (False, True)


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
    corrections: str | None = None
    """A folder of masks or a COCO JSON file."""
    forgets_corrections: bool = False
    model_reference: str = ""
    """The model's name or folder, for later runs that name none."""
    limit: int | None = None
    image_column: str | None = None


class Workload(NamedTuple):
    inputs: int
    bytes: int
    untried: int
    """Those that are more than a failure to be tried again."""

    def plus(self, other: Sequence[int]) -> "Workload":
        return Workload(*map(sum, zip(self, other, strict=True)))


class Share(NamedTuple):
    """The pending inputs that one job does."""

    tars: bool
    kept: bool
    """Whether their predictions are kept, so that they should need no model."""


class Plan:
    """Made from the views `listed`, `present` and `records`. Any size of corpus fits.

    Without a lease, it changes nothing in the folder.
    """

    def __init__(self, ledger: Ledger, lease: Lease | None, request: Request) -> None:
        self.notes: list[str] = []
        """What the user should be told."""
        self._ledger, self._db, self._request = ledger, ledger.db, request
        self._history = History.read(ledger.out)
        self._inputs = "SELECT input AS name, stem FROM records"
        self._match()
        keep = self._keeps_other_models()
        self._protect_corrections()
        if not request.replace:
            recognise(self._db, request.source, self._history, ledger.out)
        self.overwritten: Counter[str] = Counter()
        """The outputs that pruning deleted, counted as `ShardWriter` counts them."""
        self.pruned = self._prune(lease) if request.prune else 0
        self.absent = self._db.one("SELECT count(*) FROM matched WHERE entry IS NULL AND made")
        """Inputs of earlier runs that are not in the corpus now, pruned or not."""
        if self._db.one("SELECT count(*) FROM matched WHERE record IS NULL"):
            self._name_new_inputs()
            self._inputs += " UNION ALL SELECT name, stem FROM named"
        self._has_given = self._find_given()
        self._history.roots[request.source.origin] = urls.display(request.source.root)
        self._history.model = urls.display(request.model_reference)
        self._history.corrections = request.corrections and urls.display(request.corrections)
        if lease:
            self._history.save(ledger.out)
        self._find_pending(keep)
        self._note_unused_corrections()

    @property
    def workload(self) -> dict[bool, Workload]:
        """Of loose photos, and of tars."""
        return {x: self.shares[Share(x, False)].plus(self.shares[Share(x, True)]) for x in _BOTH}

    def limit_to(self, share: Share, most: int) -> None:
        """Keep a sample that is spread over the corpus. A later run would begin with the same."""
        if not (paths := self._pending[share]):
            return
        for number, path in enumerate(paths):
            self._db.view(f"pending_{number}", [path], with_id=False)
        everything = " UNION ALL BY NAME ".join(f"FROM pending_{n}" for n in range(len(paths)))
        # The smallest archives first, so that what they lack can be taken from the larger.
        order = (
            f"if(place <= {min(most, LIMITED_TARS)}, size, NULL), place" if share.tars else "name"
        )
        sample = f"""SELECT *, row_number() OVER (ORDER BY tried, md5_number(name)) AS place
            FROM (FROM ({everything}) ORDER BY tried, md5_number(name) LIMIT {most})"""
        self._pending[share] = [self._db.export(f"FROM ({sample}) ORDER BY {order}")]

    def shards(self, tars: bool, size: int, kept: bool = False) -> Iterator[Shard]:
        for path in self._pending[Share(tars, kept)]:
            with pq.ParquetFile(path) as file:
                for rows in file.iter_batches(size * max(1, 4096 // size), use_threads=False):
                    for start in range(0, rows.num_rows, size):
                        part = rows.slice(start, size)
                        yield Shard(part.num_rows, pack(part))

    def examples(self) -> tuple[str, ...]:
        """The URLs of a few inputs that the listing has seen."""
        seen = "FROM (FROM listed WHERE stamp <> '') USING SAMPLE reservoir(4 ROWS) REPEATABLE (0)"
        return tuple(entry_of(row, self._request.source.root).url for row in self._db.rows(seen))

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
        self._db.run("CREATE TABLE absent AS SELECT record AS id FROM matched WHERE entry IS NULL")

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

    def _protect_corrections(self) -> None:
        """Release 0.2.0 did not note where its corrections lay."""
        request = self._request
        if request.corrections or request.forgets_corrections or self._history.model:
            return
        if count := self._db.one("SELECT count(*) FROM records WHERE given LIKE 'c%'"):
            raise UsageError(
                f"{urls.display(self._ledger.out)} holds {count:,} corrected input(s), and does "
                "not know where their corrections are. Give --corrections with their folder, or "
                "--corrections none to go back to the model's masks."
            )

    def _prune(self, lease: Lease | None) -> int:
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
        if lease is None:
            gone = f"FROM records SEMI JOIN absent USING (id) WHERE digest <> '' AND {ours}"
            return db.one(f"SELECT count(*) {gone}", **values)
        pruned = 0

        def removed() -> Iterator[Record]:
            nonlocal pruned
            gone = db.rows(f"FROM records SEMI JOIN absent USING (id) WHERE {ours}", **values)
            for batch in batched(map(from_row, gone), 2000):
                lease.confirm()
                for gone_now in overlapped(lambda x: remove_outputs(out, x.outputs), batch, out):
                    self.overwritten += gone_now
                for folder in {path.rpartition("/")[0] for old in batch for path in old.outputs}:
                    files.remove_empty(urls.join(out, folder), up_to=out)
                pruned += sum(bool(old.digest) for old in batch)
                yield from (Record(old.input, "", removed=True) for old in batch)

        self._ledger.write(removed(), lease, lease.permit.run)
        return pruned

    def _find_given(self) -> bool:
        """Note the records that were made with other corrections, samples or column of photos."""
        db = self._db
        db.run("CREATE TABLE IF NOT EXISTS chosen (name VARCHAR, samples VARCHAR[], given VARCHAR)")
        if column := self._request.image_column:
            db.run(
                """CREATE OR REPLACE TABLE chosen AS
                SELECT name, samples, concat(given, 'i' || md5(image_column)) AS given
                FROM chosen FULL JOIN (
                    SELECT name, $column AS image_column FROM listed WHERE name ILIKE '%.parquet'
                ) USING (name)""",
                column=column,
            )
        has_given = match_corrections(db, self._request.corrections, self._inputs)
        has_given += db.one("SELECT count(*) FROM chosen")
        records = "SELECT id, input AS name, stem, given, limited FROM records"
        records = (
            _with_given(records) if has_given else f"SELECT *, '' AS now_given FROM ({records})"
        )
        db.run(
            f"""CREATE TABLE outdated AS SELECT id, given, now_given FROM ({records})
            WHERE limited > 0 OR coalesce(given, '') <> now_given"""
        )
        return bool(has_given)

    def _note_unused_corrections(self) -> None:
        db = self._db
        dropped = """outdated ANTI JOIN absent USING (id)
            WHERE given LIKE 'c%' AND now_given NOT LIKE 'c%'"""
        if count := db.one(f"SELECT count(*) FROM {dropped}"):
            self.notes.append(f"{count:,} input(s) lose their corrections to the model's masks.")
        count, example = db.one(
            """SELECT count(DISTINCT name), min(name) FROM masks
            WHERE name NOT IN (SELECT mask.name FROM owned)"""
        )
        if count:
            self.notes.append(
                f"{count:,} correction(s), such as {example}, are named like no photo here."
            )

    def _find_pending(self, keep: bool) -> None:
        db = self._db
        folders = "|".join([*asked_folders(self._request.options), ROWS_FOLDER])
        db.run(
            f"""CREATE TABLE incomplete AS SELECT DISTINCT id
            FROM (SELECT id, unnest(outputs).path AS path FROM records)
            ANTI JOIN (FROM present WHERE size > 0) USING (path)
            WHERE regexp_matches(path, '^({folders})/');
            INSERT INTO incomplete SELECT id FROM outdated;

            CREATE VIEW decided AS SELECT *,
                NOT coalesce(if(failed = 0, reusable AND unchanged,
                    known_bad AND (reusable OR has_error)), false) AS pending
            FROM (SELECT *, {keep} OR same_model AS model_stays, coalesce(same_options
                    AND model_stays AND record NOT IN (FROM incomplete), false) AS reusable
                FROM matched WHERE entry IS NOT NULL)"""
        )
        self.done = self.failed = self.known_crashes = 0
        """The first two count the photos that need no work."""
        self.shares = {Share(tars, kept): Workload(0, 0, 0) for tars in _BOTH for kept in _BOTH}
        self._pending: dict[Share, list[Path]] = {share: [] for share in self.shares}
        groups = db.run(
            f"""SELECT pending, is_tar, record IS NULL, {_WORKLOAD},
                sum(if(has_error, 0, succeeded)), sum(failed), coalesce(sum(crashes), 0)
            FROM decided GROUP BY ALL ORDER BY ALL"""
        )
        if any(pending and not is_new for pending, _, is_new, *_ in groups):
            self._add_known_inputs()
        for pending, tars, is_new, *workload, done, failed, crashes in groups:
            if not pending:
                self.done, self.failed = self.done + done, self.failed + failed
                continue
            self.known_crashes += crashes
            if is_new:
                self._add(Share(tars, False), workload, _NEW, tars=tars)

    def _add_known_inputs(self) -> None:
        """A changed photo nearly always has another size. If not, its worker loads the model."""
        list_blocks(self._db, self._ledger.out)
        self._db.run(
            f"""CREATE TABLE known AS
            SELECT entry, record, is_tar, d.size, d.failed, reusable, file, start,
                coalesce({self._request.limit is None} AND file IS NOT NULL AND NOT partly_kept
                    AND starts_with(signature, d.size || ':'), false) AS is_kept
            FROM (FROM decided WHERE pending) d JOIN records r ON r.id = record
            LEFT JOIN blocks ON block = if(model_stays, {BLOCK_OF}, NULL)"""
        )
        for tars, kept, *workload in self._db.run(
            f"SELECT is_tar, is_kept, {_WORKLOAD} FROM known GROUP BY ALL"
        ):
            self._add(Share(tars, kept), workload, _KNOWN, tars=tars, kept=kept)

    def _add(self, share: Share, workload: list[int], inputs: str, **values: bool) -> None:
        self.shares[share] = self.shares[share].plus(workload)
        inputs = _with_given(inputs) if self._has_given else inputs
        self._pending[share].append(self._db.export(f"FROM ({inputs}) ORDER BY name", **values))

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
_WORKLOAD = "count(*), sum(size), count(*) FILTER (coalesce(failed, 0) = 0)"
_NEW = f"""SELECT {_ENTRY}, stem, false AS reusable, false AS tried, vacant
    FROM named l WHERE is_tar = $tars"""
_KNOWN = f"""SELECT {_ENTRY}, reusable, reusable OR error <> '' AS tried, false AS vacant,
        file AS kept_file, start AS kept_start, r.*
    FROM (SELECT entry, record, reusable, file, start FROM known
        WHERE is_tar = $tars AND is_kept = $kept)
    JOIN listed l ON l.id = entry JOIN records r ON r.id = record"""


def _with_given(inputs: str) -> str:
    """From rows with a name and a stem: the same, with their corrections and chosen samples."""
    return f"""SELECT i.*, masks, samples, concat(c.given, s.given) AS now_given FROM ({inputs}) i
        LEFT JOIN corrections c ON c.name = i.name
        LEFT JOIN chosen s ON s.name = i.name"""
