"""Whether a newly trained model becomes `current`."""

from collections.abc import Sequence
from typing import NamedTuple

from saliency_core.inputs.pairs import Pair
from saliency_core.io import files, urls
from saliency_core.io.documents import write_document
from saliency_core.models.loading import load_model, resolve_model
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.scoring import score_model

CURRENT = "current"


class Verdict(NamedTuple):
    model: str
    max_f: float
    incumbent: str
    incumbent_max_f: float

    @property
    def promoted(self) -> bool:
        return self.max_f >= self.incumbent_max_f

    def describe(self) -> str:
        if self.model == self.incumbent:
            return f"{self.model} is current already: validation max_f {self.max_f:.4f}."
        outcome = "becomes" if self.promoted else "does not become"
        return (
            f"{self.model} {outcome} current: validation max_f {self.max_f:.4f}, "
            f"against {self.incumbent_max_f:.4f} for {self.incumbent}."
        )


def promote(
    models: str, model_id: str, max_f: float, validation: Sequence[Pair], *, cluster: Cluster
) -> Verdict:
    """Score the incumbent on the photos that gave the new model `max_f`. The better is current."""
    pointer = urls.join(models, CURRENT)
    first = not files.exists(pointer)
    incumbent = resolve_model("default" if first else pointer)
    incumbent_id = load_model(incumbent, "cpu").id
    to_beat = max_f
    if incumbent_id != model_id:
        to_beat = score_model(incumbent, validation, cluster=cluster)["max_f"]
    verdict = Verdict(model_id, max_f, incumbent_id, to_beat)
    if verdict.promoted or first:
        write_document(pointer, model=model_id if verdict.promoted else "default")
    return verdict
