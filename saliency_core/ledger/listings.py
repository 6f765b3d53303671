"""The corpus and the outputs that are there, as the views `listed` and `present`."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.named_files import IN_ARCHIVE
from saliency_core.inputs.names import ARCHIVES, OUTPUT_FOLDERS, printable
from saliency_core.io import files, urls
from saliency_core.io.batches import Spread, batched, in_threads
from saliency_core.io.bulk_listing import list_tree
from saliency_core.io.lease import STATE_FOLDER
from saliency_core.ledger.database import Database
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.origins import Source

SUFFIX = r"(?i)([^/])\.(tar\.gz|[^./]*)$"
"""What `split_suffix` takes off a name, after one character that it leaves."""
ARCHIVE = "(?i)(" + "|".join(ARCHIVES).replace(".", r"\.") + ")$"
"""The names for which `is_tar` is true. A Parquet file is worked on as a tar is."""

LISTED = pa.schema(
    [
        ("name", pa.string()),
        ("url", pa.binary()),
        ("size", pa.int64()),
        ("stamp", pa.string()),
        ("companion", pa.binary()),
        ("problem", pa.string()),
        ("output_folder", pa.binary()),
        ("output_path", pa.binary()),
        ("is_tar", pa.bool_()),
    ]
)
PRESENT = pa.schema([("path", pa.string()), ("size", pa.int64())])
_BATCH = 16_384


def list_corpus(ledger: Ledger, entries: Iterable[Entry], source: Source) -> None:
    """Less the files that we wrote ourselves, here or in another output folder."""
    db, root = ledger.db, source.root
    tables = (_as_table(batch, root) for batch in batched(entries, _BATCH))
    db.view("listed", [db.spool(tables, LISTED)])
    db.expect(db.one("SELECT count(*) FROM listed"))
    folders = db.run("SELECT DISTINCT output_folder FROM listed WHERE output_folder <> ''")
    for number, (folder,) in enumerate(folders):
        url = folder.decode(errors="surrogateescape")
        name = (ledger if url == ledger.out else Ledger(url, db, f"other_{number}")).name
        written = f"""SELECT $folder AS output_folder, encode(unnest(outputs).path) AS output_path
            FROM (SELECT outputs FROM {name} UNION ALL SELECT outputs FROM {name}_claims)"""
        others = f"listed ANTI JOIN ({written}) USING (output_folder, output_path)"
        _replace_listing(db, f"FROM {others}", folder=folder)
    if source.selection.startswith("list"):
        _gather_samples(db, root)
        _drop_repeats(db, root)
    if not db.one("SELECT count(*) FROM listed"):
        raise UsageError(f"There are no photos in {urls.display(root)} but those that we wrote.")


def list_outputs(db: Database, out: str, spread: Spread, tidy: bool = True) -> None:
    """With `tidy`, half-written files are deleted on the way."""
    db.view("present", [db.spool_rows(_outputs(out, spread, tidy), PRESENT)])


def remove_partials(out: str) -> None:
    if urls.is_local(out):
        deque(_outputs(out, in_threads, True), 0)


def remove_empty_shapes(out: str) -> None:
    """The folders, such as `crops/16x9`, of shapes that no photo has any more."""
    for kind in ("crop", "crop-mask", "cutout") if urls.is_local(out) else ():
        for folder in urls.local_path(urls.join(out, OUTPUT_FOLDERS[kind])).glob("[0-9]*x[0-9]*"):
            below = chain([folder], folder.rglob("*"))
            if all(x.is_dir() and not x.is_symlink() for x in below):
                files.remove_tree(folder)


def _outputs(out: str, spread: Spread, tidy: bool) -> Iterator[tuple[str, int]]:
    for folder in (*OUTPUT_FOLDERS.values(), STATE_FOLDER, "results"):
        for name, url, size, *_ in list_tree(urls.join(out, folder), spread):
            if tidy and name.endswith(".partial") and files.is_partial(name.rpartition("/")[2]):
                files.remove(url)
            else:
                yield f"{folder}/{printable(name)}", size
    if tidy:
        files.remove_partials(out)


def _as_table(entries: list[Entry], root: str) -> pa.Table:
    names, *others = zip(*entries, strict=True)
    columns = [pa.array(names, pa.string())]
    for values, kind in zip(others, LISTED.types[1:], strict=False):
        try:
            columns.append(pa.array(values, kind))
        except UnicodeError:  # a file's name need not be UTF-8
            columns.append(pa.array([x.encode(errors="surrogateescape") for x in values], kind))
    inside = root.encode(errors="surrogateescape").removesuffix(b"/")
    usual = pc.binary_join_element_wise(inside, columns[0].cast(pa.binary()), b"/")
    if urls.join(root, "x").endswith("/x"):
        columns[1] = pc.if_else(pc.equal(columns[1], usual), b"", columns[1])
    return pa.Table.from_arrays(
        [*columns, pc.match_substring_regex(columns[0], ARCHIVE)], schema=LISTED
    )


def _gather_samples(db: Database, root: str) -> None:
    """List archives in place of their samples, and note those in the table `chosen`."""
    is_sample = f"""regexp_matches(name, '{IN_ARCHIVE}')
        AND regexp_matches(url::VARCHAR, '{ARCHIVE}')
        AND NOT ends_with(url::VARCHAR, encode(name)::VARCHAR)"""
    if not db.one(f"SELECT count(*) FROM listed WHERE {is_sample}"):
        return
    archive, sample = (f"regexp_extract(name, '{IN_ARCHIVE}', {number})" for number in (1, 2))
    db.run(
        f"""CREATE TABLE chosen AS
        SELECT name, list(sample) AS samples, 's' || sum(hash(sample)) AS given
        FROM (SELECT DISTINCT {archive} AS name, {sample} AS sample FROM listed WHERE {is_sample})
        ANTI JOIN listed USING (name) GROUP BY ALL"""
    )
    _replace_listing(
        db,
        f"""SELECT * REPLACE (if(url = $inside || encode(name), ''::BLOB, url) AS url) FROM (
            SELECT * REPLACE (if({is_sample}, {archive}, name) AS name,
                is_tar OR {is_sample} AS is_tar)
            FROM listed)""",
        inside=urls.join(root, "").encode(errors="surrogateescape"),
    )


def _drop_repeats(db: Database, root: str) -> None:
    """The first mention of a file counts, and the first file keeps a name."""
    if _find_repeats(db, "CASE url WHEN '' THEN encode(name) ELSE url END"):
        _replace_listing(db, "FROM listed ANTI JOIN repeats USING (id)")
    if _find_repeats(db, "name"):
        _replace_listing(
            db,
            rf"""SELECT * EXCLUDE (later, whole, short) REPLACE (
                if(later, short || '-' || sha256(whole)[:12] || lower(name[len(short) + 1:]), name)
                    AS name,
                if(later, whole, url) AS url)
            FROM (SELECT *, id IN (FROM repeats) AS later,
                CASE url WHEN '' THEN $inside || encode(name) ELSE url END AS whole,
                regexp_replace(name, '{SUFFIX}', '\1') AS short FROM listed)""",
            inside=urls.join(root, "").encode(errors="surrogateescape"),
        )


def _find_repeats(db: Database, key: str) -> int:
    return db.one(
        f"""CREATE OR REPLACE TABLE repeats AS SELECT id FROM listed
        WHERE hash({key}) IN (SELECT hash({key}) FROM listed GROUP BY ALL HAVING count(*) > 1)
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY id) > 1"""
    )


def _replace_listing(db: Database, query: str, **values: object) -> None:
    db.view("listed", [db.export(f"SELECT * EXCLUDE (id) FROM ({query}) ORDER BY id", **values)])
