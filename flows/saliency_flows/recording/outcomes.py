"""A run's final state, its warnings and its artifacts, from the summary that its flow returns.

A summary may have any of: `outcome()` or else `describe()`, `failures`, `fault` or else the counts
of a `RunSummary`, `evaluation` or `evaluations`, and `report`.
"""

from collections.abc import Sequence
from typing import Any

from prefect import get_run_logger
from prefect.states import Completed, Failed, State

from saliency_core.errors import SaliencyError
from saliency_core.io import files, urls
from saliency_core.reports.evaluation import Evaluation
from saliency_flows.console import escaped, transcript
from saliency_flows.recording.journal import publish_figures, publish_report
from saliency_flows.tally import MAX_FAILED_SHARE, Tally

_LOGGED_FAILURES = 20


class TooManyFailures(SaliencyError):
    def __init__(self, message: str, summary: Any) -> None:
        super().__init__(message)
        self.summary = summary


def conclude(summary: Any, parameters: dict[str, Any]) -> State:
    failures = getattr(summary, "failures", [])
    count = getattr(summary, "failed", len(failures))
    for name, cause in (logged := failures[:_LOGGED_FAILURES]):
        transcript.warning(escaped(f"Failed: {name}: {cause}"))
    if count > len(logged):
        transcript.warning(f"And {count - len(logged):,} more failed.")
    one = getattr(summary, "evaluation", None)
    evaluations = [one] if one else list(getattr(summary, "evaluations", []))
    if evaluations:
        publish_figures(evaluations)
    if report := getattr(summary, "report", None) or _report_in(parameters):
        publish_report(report)
    fault = _fault(summary, evaluations, count)
    message = escaped(" ".join([fault, *_sentences(summary, evaluations, count)]).strip())
    if fault:
        return Failed(message=message, data=TooManyFailures(message, summary))
    return Completed(message=message, data=summary)


def failed(error: Exception) -> State:
    message = str(error)
    if not isinstance(error, SaliencyError):
        message = f"{type(error).__name__}: {urls.describe(error)}"
        get_run_logger().error("Unexpected error", exc_info=error)
    return Failed(message=escaped(message), data=error)


def _fault(summary: Any, evaluations: Sequence[Evaluation], failed: int) -> str:
    if hasattr(summary, "fault"):
        return summary.fault
    if hasattr(summary, "computed"):
        tally = summary.tally
    elif used := sum(each.images for each in evaluations) or getattr(summary, "photos", 0):
        tally = Tally(used, 0, failed)
    else:
        return ""
    return tally.fault(MAX_FAILED_SHARE)


def _sentences(summary: Any, evaluations: Sequence[Evaluation], failed: int) -> list[str]:
    figures = [
        f"{each.method} on {each.dataset}: max_f {each.figures['max_f']:.3f} and "
        f"mae {each.figures['mae']:.3f} on {each.images:,} photos."
        for each in evaluations
    ]
    if hasattr(summary, "outcome"):
        return [*summary.outcome(), *figures]
    # A state's message is one paragraph, so the tables of a description stay out.
    lines = [] if evaluations else summary.describe().splitlines()
    counted = [f"{failed:,} failed."] if failed and not hasattr(summary, "computed") else []
    return [*figures, *(line for line in lines if line.endswith(".")), *counted]


def _report_in(parameters: dict[str, Any]) -> str | None:
    if not (out := parameters.get("out")):
        return None
    report = urls.join(urls.absolute(out), parameters.get("report") or "report.html")
    return report if files.exists(report) else None
