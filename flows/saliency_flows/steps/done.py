"""Is this step done? One record answers for experiments, their training and `reproduce`."""

from functools import cached_property
from typing import Any

from saliency_core.io import files, urls
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import Lease

_FORMAT_1 = ("training.json", "tests.json")


class DoneSteps:
    """For each step, a fingerprint of the inputs with which it finished, and what came of it."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._url = urls.join(lease.folder, "steps.json")
        self._migrated = False

    def has(self, step: str, inputs: str) -> bool:
        return bool(inputs) and self._stored["steps"].get(step) == inputs

    def result(self, step: str) -> dict[str, Any]:
        """What the step last recorded, even if it has been begun again since."""
        return self._stored["results"].get(step, {})

    def begin(self, step: str) -> None:
        """Call it before a step changes its outputs, so that a half-done step is not done."""
        if self._stored["steps"].get(step):
            self._save(step, "", self.result(step))

    def finish(self, step: str, inputs: str, **result: Any) -> None:
        """With no `inputs`, the result is kept, and the next run does the step again."""
        if (self._stored["steps"].get(step, ""), self.result(step)) != (inputs, result):
            self._save(step, inputs, result)

    @cached_property
    def _stored(self) -> dict[str, dict[str, Any]]:
        return {"steps": {}, "results": {}} | (read_document(self._url) or self._from_format_1())

    def _save(self, step: str, inputs: str, result: dict[str, Any]) -> None:
        stored = {
            "steps": self._stored["steps"] | {step: inputs},
            "results": self._stored["results"] | ({step: result} if result else {}),
        }
        self._lease.confirm()
        write_document(self._url, **stored)
        self._stored = stored
        if self._migrated:
            files.remove_all(urls.join(self._lease.folder, name) for name in _FORMAT_1)
            self._migrated = False

    def _from_format_1(self) -> dict[str, dict[str, Any]]:
        """There an experiment kept two files of its own. `reproduce` had this one already."""
        training, tests = (read_document(urls.join(self._lease.folder, x)) for x in _FORMAT_1)
        self._migrated = bool(training or tests)
        steps, results = {"test": tests["inputs"]} if tests else {}, {}
        if training:
            steps |= {"leaks": training["listed"], "train": training["content"]}
            steps["promote"] = training["model"] if training["verdict"] else ""
            results = {
                "leaks": {"note": training["leaks"]},
                "train": {key: training[key] for key in ("model", "validated_on", "failures")},
                "promote": {"note": training["verdict"]},
            }
        return {"steps": steps, "results": results}
