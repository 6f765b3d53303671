"""What a flow hands to the cluster, and what its code is handed on a worker."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from saliency_core.errors import DeviceLost, PictureError, SaliencyError
from saliency_core.io import urls
from saliency_core.models.shipped import UNKNOWN_COST

Shard = TypeVar("Shard")
Result = TypeVar("Result")
Item = TypeVar("Item")
Kept = TypeVar("Kept")
Outcome = TypeVar("Outcome")

CRASH = "Crash: its worker died or hung on it, again and again."


class Job(ABC, Generic[Shard, Result]):
    """One kind of work on shards.

    A job travels with every shard, so it holds references and settings, never a model. A shard
    may be run more than once, even at the same time, so its effects must be safe to repeat.
    """

    label: str
    """Heads the progress bar, such as "Predicting"."""
    unit: str = "photos"
    seconds_per_unit: float = UNKNOWN_COST.seconds
    """A rough cost on one core. It sizes shards, and says whether a cluster is worth starting."""
    uses_backbone: bool = False
    """Whether its photos have a step that gains from a GPU."""

    @abstractmethod
    def run(self, shard: Shard, work: "Work") -> Result:
        """Do one shard. An exception outside `work.guard` stops the whole run."""

    def units(self, shard: Any, result: Result) -> float:
        """How many units a finished shard held."""
        return len(shard)

    def check(self) -> None:
        """Raise SaliencyError if this worker of a remote cluster cannot reach the data."""

    def check_deep(self) -> None:
        """Raise SaliencyError if this worker, which will run the backbone, lacks its weights."""

    def gpu_problem(self) -> str:
        """Why the job cannot use this machine's GPU, though that works, or nothing."""
        return ""

    def get_ready(self, device: str) -> None:
        """On the machine of a local cluster: download, export and compile, once for all workers."""

    @property
    def worker_megabytes(self) -> int:
        return UNKNOWN_COST.megabytes

    def warm_up(self, device: str) -> None:
        """Load what the first photo would, so that its time limit is for itself alone."""


class FirstStep(NamedTuple, Generic[Kept]):
    """A photo after its first step."""

    kept: Kept
    for_device: object
    kept_bytes: int


class PhotoJob(Job[Shard, Result], Generic[Shard, Result, Item, Kept, Outcome]):
    """A job whose photos take three steps, so that the middle one can run on a GPU worker."""

    @abstractmethod
    def read(self, shard: Shard) -> Iterable[Item]:
        """Storage is read here, outside any photo's time limit."""

    @abstractmethod
    def name(self, item: Item) -> str: ...

    @abstractmethod
    def segment(self, item: Item) -> FirstStep[Kept] | None:
        """None for an item that needs no more work."""

    @abstractmethod
    def backbone(self, inputs: Sequence[Any], device: str) -> list[Any]:
        """From the `for_device` of several photos to the `deep` of each."""

    @abstractmethod
    def finish(self, item: Item, kept: Kept, deep: Any) -> Outcome: ...

    @abstractmethod
    def commit(
        self, shard: Shard, outcomes: Iterable[tuple[Item, Outcome | PictureError | None]]
    ) -> Result: ...

    def run(self, shard: Shard, work: "Work") -> Result:
        return self.commit(shard, ((x, self.outcome(x, work)) for x in self.read(shard)))

    def outcome(self, item: Item, work: "Work") -> Outcome | PictureError | None:
        """All three steps of one photo."""
        try:
            with work.guard(self.name(item)):
                if (segmented := self.segment(item)) is None:
                    return None
                (deep,) = self.backbone([segmented.for_device], work.device)
                return self.finish(item, segmented.kept, deep)
        except PictureError as error:
            return PictureError(*error.args)  # the traceback would keep the pixels alive


class Routed(NamedTuple):
    """In place of a shard: one that is for another job, or for the worker that holds its data."""

    job: Job
    shard: object
    worker: str = ""


class Work:
    """Where a shard runs."""

    def __init__(self, device: str = "cpu", worker: str = "") -> None:
        self.device = device
        self.worker = worker
        """The worker's address; empty in any other process."""

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """Surround the work on one photo. Whatever goes wrong with it leaves as a PictureError."""
        try:
            yield
        except (SaliencyError, DeviceLost, ImportError):
            raise
        except MemoryError:
            raise PictureError("Out of memory: the photo needs more than is free.") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {urls.describe(error)[:300]}"
            raise PictureError(f"Unexpected error: {cause}.") from None
