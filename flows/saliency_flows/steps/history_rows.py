"""What one run of an experiment adds to its history."""

from typing import Any

from saliency_core.io import urls
from saliency_core.reports.growth import Growth
from saliency_core.reports.history import figure_columns, growth_columns
from saliency_flows.predict import PredictSummary
from saliency_flows.steps.experiment_settings import Experiment
from saliency_flows.steps.retraining import Training
from saliency_flows.steps.testing import Tested


def history_rows(
    plan: Experiment,
    training: Training | None,
    tested: list[Tested],
    predicted: PredictSummary | None,
    growth: Growth | None,
    fault: str,
) -> list[dict[str, Any]]:
    """One row for each test set, or one in all if there is none."""
    row: dict[str, Any] = {"fault": fault or None}
    if plan.predict and predicted and growth:
        row |= growth_columns(growth)
        row |= {"corpus": urls.display(plan.predict.images), "corpus_model": predicted.model_id}
        row["model"] = predicted.model_id
    if training and plan.train and plan.train_set:
        validation = training.validation or {}
        low, high = validation.get("difference_interval", (None, None))
        row |= {
            "model": training.model,
            "trained": training.tally is not None,
            "promoted": training.is_current,
            "verdict": training.verdict,
            "dataset": urls.display(str(plan.train_set.dataset or plan.train_set.images)),
            "dataset_pairs": len(plan.train.pairs),
            "validation_photos": validation.get("photos"),
            "validation_max_f": validation.get("max_f"),
            "incumbent_max_f": validation.get("incumbent_max_f"),
            "gain_low": low,
            "gain_high": high,
        }
    return [row | figure_columns(each.evaluation) for each in tested] or [row]
