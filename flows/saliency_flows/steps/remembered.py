"""The model and the corrections of a run: those that it names, or else those of the last run."""

import os

from saliency_core.errors import UsageError
from saliency_core.io import urls
from saliency_core.ledger.corrections import NONE, find_corrections
from saliency_core.ledger.origins import History
from saliency_core.models.loading import is_function, resolve_model
from saliency_core.models.shipped import SHIPPED
from saliency_flows.console import say

FUNCTION = "a Python function"
"""What a folder remembers of `package.module:function`, since it must never cause an import."""


def model_for(given: urls.Location | None, history: History, out: str) -> str:
    """A reference to the model, as `resolve_model` gives it."""
    if given is not None or not (last := history.last_model):
        return resolve_model("default" if given is None else given)
    if last == FUNCTION or is_function(last):
        raise UsageError(
            f"{urls.display(out)} was made with {FUNCTION} for its model. A folder never causes "
            "an import, so name it again with --model."
        )
    try:
        reference = last if last in SHIPPED else resolve_model(last)
    except UsageError:
        raise UsageError(
            f"{urls.display(out)} was made with the model {last}, which is no longer there. "
            "Say where it is now, or name another, with --model."
        ) from None
    if reference != "default":
        say(f"Using the model {last}, as the last run did.")
    return reference


def corrections_for(given: urls.Location | None, history: History, out: str) -> str | None:
    """The folder of masks or the COCO JSON, if there is one."""
    if given is not None:
        return None if given == NONE else find_corrections(os.fspath(given), out)
    if not (last := history.corrections):
        return None
    try:
        place = find_corrections(last, out)
    except UsageError:
        raise UsageError(
            f"{urls.display(out)} was made with the corrections in {last}, which are no longer "
            "there. Say where they are now with --corrections, or give --corrections none to go "
            "back to the model's masks."
        ) from None
    say(f"Using the corrections in {last}, as the last run did. --corrections none forgets them.")
    return place
