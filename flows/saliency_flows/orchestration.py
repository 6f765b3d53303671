"""`@flow` and `@task`: Prefect's own, or the plain functions after `mode.run_directly()`.

How to write a flow:

- Give it a file, and let its body call tasks in order. Pass each task what the one before it
  returned, or a field of that: Prefect draws the edges from those.
- Annotate its parameters with the types in `parameters.py`, and end them with
  `cluster: Compute = HERE`. The body gets an open `Cluster`, and an instance of any `Settings`
  class for which the caller gave a dictionary. The docstring's `Args:` are the form's help.
- Return a summary. `recording/outcomes.py` makes the run's state and artifacts from it.
- A task runs again after an outage, with the same arguments. So pass it no iterator, and ask
  `is_retry()` if its first attempt may have used something up.
- A flow that another of ours calls adds its tasks to the caller's run. Within a task, flows and
  tasks are plain calls.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar

from saliency_flows.cluster.handle import Cluster
from saliency_flows.mode import uses_prefect
from saliency_flows.parameters import parsed

P = ParamSpec("P")
R = TypeVar("R")


def flow(function: Callable[..., R]) -> Callable[..., R]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> R:
        with _arguments(function, args, kwargs) as arguments:
            return function(**arguments)

    if not uses_prefect():
        return run
    from saliency_flows.recording.runs import as_flow

    return as_flow(function, functools.partial(_arguments, function), function.__name__)


def task(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A run is called `name: subject`, after the flow's first argument or as in "fit: {name}"."""
    if not uses_prefect():
        return lambda function: function
    from saliency_flows.recording.runs import as_task

    return functools.partial(as_task, name=name)


def is_retry() -> bool:
    """Whether the task that asks has failed before."""
    if not uses_prefect():
        return False
    from saliency_flows.recording.runs import attempt

    return attempt.get() > 1


@contextmanager
def _arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """A call's arguments as the flow's body takes them. A cluster that is made here ends here."""
    signature = inspect.signature(function)
    given = signature.bind(*args, **kwargs).arguments
    if "cluster" in signature.parameters:
        given.setdefault("cluster", None)
    with ExitStack() as stack:
        arguments = {name: parsed(signature.parameters[name], x) for name, x in given.items()}
        if isinstance(made := arguments.get("cluster"), Cluster) and made is not given["cluster"]:
            stack.enter_context(made)
        yield arguments
