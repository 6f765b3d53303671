"""Whether a newly trained model becomes `current`."""

from collections.abc import Sequence
from datetime import UTC, datetime

import pyarrow as pa

from saliency_core.inputs.pairs import Pair
from saliency_core.io import files, urls
from saliency_core.io.documents import write_document
from saliency_core.io.parts import from_parquet, to_parquet
from saliency_core.metrics.evidence import FEWEST_PHOTOS, Evidence
from saliency_core.metrics.totals import Totals
from saliency_core.models.loading import load_model, resolve_model
from saliency_core.reports.score_rows import STORED, Row, named_scores
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.scoring import model_totals
from saliency_flows.steps.seen_photos import unseen_by

CURRENT = "current"
VALIDATION = "validation.json"
_CROSS_VALIDATION = "cross-validation.parquet"


def keep_cross_validation(folder: str, rows: list[Row]) -> None:
    """Store a model's held-out scores, which cannot be had again once it has seen every photo."""
    url = urls.join(folder, _CROSS_VALIDATION)
    if rows:
        files.write_bytes(url, to_parquet(pa.Table.from_pylist(rows, STORED)))
    else:
        files.remove(url)


def promote(models: str, model_id: str, validation: Sequence[Pair], *, cluster: Cluster) -> str:
    """Make the model current if it is shown to beat the incumbent. Returns why, or why not."""
    pointer = urls.join(models, CURRENT)
    first = not files.exists(pointer)
    incumbent = resolve_model("default" if first else pointer)
    rival = load_model(incumbent, "cpu")
    if (incumbent_id := rival.id) == model_id:
        return f"{model_id} is current already."
    # Photos that the incumbent learned from flatter it, so they count only if the rest are too few.
    if len(unseen := unseen_by(rival, validation)) >= FEWEST_PHOTOS:
        validation = unseen
    ours = _totals(urls.join(models, model_id), validation, cluster)
    evidence = Evidence.of(ours, model_totals(incumbent, validation, cluster=cluster))
    write_document(
        urls.join(models, model_id, VALIDATION),
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        photos=evidence.photos,
        promoted=evidence.is_better,
        model=model_id,
        max_f=evidence.max_f,
        incumbent=incumbent_id,
        incumbent_max_f=evidence.rival_max_f,
        difference_interval=[evidence.low, evidence.high],
    )
    if evidence.is_better or first:
        write_document(pointer, model=model_id if evidence.is_better else "default")
    outcome = "becomes" if evidence.is_better else "does not become"
    return f"{model_id} {outcome} current. {evidence.describe(incumbent_id)}"


def _totals(folder: str, pairs: Sequence[Pair], cluster: Cluster) -> Totals:
    if not files.exists(url := urls.join(folder, _CROSS_VALIDATION)):
        return model_totals(folder, pairs, cluster=cluster)
    names, rows = {pair.name for pair in pairs}, from_parquet(files.read_bytes(url)).to_pylist()
    return Totals.of(named_scores(row) for row in rows if row["name"] in names)
