"""Whether a newly trained model becomes `current`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from saliency_core.inputs.pairs import Pair
from saliency_core.io import files, urls
from saliency_core.io.documents import write_document
from saliency_core.metrics.evidence import Evidence
from saliency_core.models.loading import load_model, resolve_model
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.scoring import model_totals

CURRENT = "current"
VALIDATION = "validation.json"


def promote(models: str, model_id: str, validation: Sequence[Pair], *, cluster: Cluster) -> str:
    """Make the model current if it is shown to beat the incumbent. Returns why, or why not."""
    pointer = urls.join(models, CURRENT)
    first = not files.exists(pointer)
    incumbent = resolve_model("default" if first else pointer)
    incumbent_id = load_model(incumbent, "cpu").id
    if incumbent_id == model_id:
        return f"{model_id} is current already."
    both = urls.join(models, model_id), incumbent
    evidence = Evidence.of(*(model_totals(each, validation, cluster=cluster) for each in both))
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
