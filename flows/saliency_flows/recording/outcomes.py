"""What a flow's summary means for its run."""

from typing import Any

from saliency_flows.recording.journal import publish_figures


def publish(summary: Any) -> None:
    one = getattr(summary, "evaluation", None)
    if evaluations := [one] if one else getattr(summary, "evaluations", None):
        publish_figures(evaluations)
