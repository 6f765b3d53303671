"""Output names for new inputs. SQL gives the plain ones, and `Stems` settles the rest."""

import pyarrow as pa

from saliency_core.io.batches import batched
from saliency_core.ledger.database import Database
from saliency_core.rendering import naming

_LIKE_OUTPUT = "(?i)(" + "|".join(naming.OUTPUT_SUFFIXES).replace(".", r"\.") + ")/"
_NO_PATH = r"(^|/)\.{0,2}/"
"""The key of an object may have doubled slashes, or dots, that a disk would take for others."""
_STEMS = pa.schema([("id", pa.int64()), ("stem", pa.string())])


def assign_stems(db: Database) -> None:
    """From the view `new`, with each name less its suffix as `short`, make the view `special`.

    It has the stem of each new input that cannot simply take `short`.
    """
    folders = f"""SELECT DISTINCT regexp_replace(stem, '[^/]*$', '') FROM records
        WHERE regexp_matches(stem, '{_LIKE_OUTPUT}')"""
    blocked = [stem for (folder,) in db.run(folders) for stem in naming.blocked_stems(folder)]
    short, stem = _key("short"), _key("stem")
    contested = db.one(
        f"""CREATE TABLE contested AS SELECT id FROM new
        WHERE strlen(name) > {naming.LONGEST_PART} OR regexp_matches(name, '{_LIKE_OUTPUT}')
            OR regexp_matches(name, '{_NO_PATH}')
            OR {short} IN (
                SELECT {short} FROM new GROUP BY ALL HAVING count(*) > 1
                UNION ALL SELECT {stem} FROM records WHERE {stem} IN (SELECT {short} FROM new)
                UNION ALL SELECT {stem} FROM unnest($blocked::VARCHAR[]) AS blocked(stem))""",
        blocked=blocked,
    )
    tables = []
    if contested:
        rivals = f"""SELECT stem FROM (
                SELECT stem FROM records
                UNION ALL SELECT short FROM new ANTI JOIN contested USING (id))
            WHERE {_family("stem")} IN (
                SELECT {_family("name")} FROM new SEMI JOIN contested USING (id))"""
        stems = naming.Stems(row["stem"] for row in db.rows(rivals))
        rows = db.rows("SELECT id, name FROM new SEMI JOIN contested USING (id) ORDER BY name")
        assigned = ({"id": row["id"], "stem": stems.assign(row["name"])} for row in rows)
        tables = [pa.Table.from_pylist(batch, _STEMS) for batch in batched(assigned, 16_384)]
    db.view("special", [db.spool(tables, _STEMS)], with_id=False)


def _key(text: str) -> str:
    return f"hash(lower(nfc_normalize({text})))" if naming.IGNORES_CASE else f"hash({text})"


def _family(text: str) -> str:
    """The same for any two names that could be given one stem, or block each other."""
    text = f"regexp_replace({text}, '[/_]*/[/_]*|^[/_]+', '/', 'g')"
    undotted = f"regexp_replace(split_part({text}, '.', 1), '(-[0-9]+)+$', '')"
    return _key(rf"regexp_replace({undotted}, '([^/]{{50}})[^/]*', '\1', 'g')")
