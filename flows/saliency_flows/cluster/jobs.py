"""What a stage hands to the cluster, and what its code is handed on a worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from saliency_core.errors import PictureError

Shard = TypeVar("Shard")
Result = TypeVar("Result")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Job(ABC, Generic[Shard, Result]):
    """One kind of work on shards.

    A job travels with every shard, so it holds references and settings, never a model. A shard
    may be run more than once, even at the same time, so its effects must be safe to repeat.
    """

    label: str
    """Heads the progress bar, such as "Predicting"."""
    unit: str = "photos"
    seconds_per_unit: float = 0.3
    """A rough cost on one core. It sizes shards, and says whether a cluster is worth starting."""
    uses_backbone: bool = False
    """Whether `deep` gains from a GPU."""

    @abstractmethod
    def run(self, shard: Shard, work: "Work") -> Result:
        """Do one shard. Any exception stops the whole run."""

    def size(self, shard: Any) -> int:
        """How many units a shard holds."""
        return len(shard)

    def check(self) -> None:
        """Raise SaliencyError if this worker of a remote cluster cannot reach the data."""

    def check_deep(self) -> None:
        """Raise SaliencyError if this worker, which will run `deep`, cannot reach the weights."""

    def deep(self, inputs: Sequence[Any], device: str) -> list[Any]:
        """The middle step of `Work.steps`, for a batch. It may run on another machine."""
        return [None] * len(inputs)


class Work:
    """Runs the photos of one shard, one after the other, in this process."""

    def __init__(self, job: Job, device: str = "cpu") -> None:
        self.job = job
        self.device = device

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """Surround the work on one photo, so that a crash or a hang is traced to it.

        Entering raises PictureError for a photo that is known to end its worker.
        """
        yield

    def steps(
        self,
        items: Iterable[Item],
        name: Callable[[Item], str],
        prepare: Callable[[Item], tuple[Any, Any]],
        finish: Callable[[Item, Any, Any], Outcome],
    ) -> Iterator[tuple[Item, Outcome | PictureError]]:
        """Take each item through three guarded steps, in order, holding only a few at a time.

        `prepare(item)` gives `(kept, for_device)`. Only `for_device` travels to `Job.deep`, and
        `finish(item, kept, deep)` gives the outcome. A PictureError becomes the item's outcome.
        """
        for item in items:
            outcome: Outcome | PictureError
            try:
                with self.guard(name(item)):
                    outcome = self._all_steps(item, prepare, finish)
            except PictureError as error:
                # The traceback would keep the photo's pixels alive.
                outcome = PictureError(*error.args)
            yield item, outcome

    def _all_steps(
        self,
        item: Item,
        prepare: Callable[[Item], tuple[Any, Any]],
        finish: Callable[[Item, Any, Any], Outcome],
    ) -> Outcome:
        kept, for_device = prepare(item)
        (deep,) = self.job.deep([for_device], self.device)
        return finish(item, kept, deep)
