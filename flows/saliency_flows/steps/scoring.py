"""Score a model on pairs, on the workers, without writing a map."""

from collections.abc import Sequence

from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import Pair, with_companions
from saliency_core.io import urls
from saliency_core.metrics.totals import Totals
from saliency_core.models.loading import load_model, resolve_model
from saliency_core.reports.score_rows import named_scores
from saliency_flows.cluster.handle import Cluster
from saliency_flows.tasks.evaluate import Scorer, Wanted
from saliency_flows.tasks.scoring import ScoreModelJob


def score_model(
    model: urls.Location, pairs: Sequence[Pair], *, cluster: Cluster
) -> dict[str, float]:
    return model_totals(model, pairs, cluster=cluster).figures()


def model_totals(model: urls.Location, pairs: Sequence[Pair], *, cluster: Cluster) -> Totals:
    """Pairs that cannot be used are left out, the same ones for any model.

    To compare two models, give the totals of each to `saliency_core.metrics.evidence.Evidence.of`.
    """
    reference = resolve_model(model)
    method = load_model(reference, "cpu")
    pairs = with_companions(pairs, method.companion)
    job = ScoreModelJob(reference, method.id, method.uses_backbone, Scorer(pairs[0]))
    scored = cluster.map_items(job, [Wanted(pair) for pair in pairs])
    totals = Totals.of(named_scores(row) for rows, _ in scored for row in rows)
    if not totals.count():
        raise UsageError("No pair of the validation set can be read.")
    return totals
