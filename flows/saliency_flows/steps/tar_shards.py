"""The order of the work on tars. Which shard comes next depends on the results so far."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from saliency_core.ledger.pieces import Piece
from saliency_core.ledger.planning import LIMITED_TARS
from saliency_core.ledger.records import Shard
from saliency_flows.cluster.jobs import Routed
from saliency_flows.tasks.joining import Join, JoinJob
from saliency_flows.tasks.tars import Opened, OpenJob, Predicted, Tar, TarBatch

_BATCHES_ON_A_COPY = 2
_WORTH_SHARING = 8
"""Batches left, from which an idle worker may read a remote tar's samples for itself."""


@dataclass
class _Open:
    tar: Tar
    waiting: deque[TarBatch]
    pieces: list[Piece]
    flying: int = 0
    on_copy: set[int] = field(default_factory=set)


class TarShards:
    """A tar's batches go to the worker that holds its copy, so that it is downloaded once."""

    def __init__(self, tars: Iterator[Shard], total: int, job: OpenJob, workers: int) -> None:
        self.allowed = job.most
        """How many more samples a limit allows."""
        self._sharing = min(total, LIMITED_TARS, job.most or 0)
        self._tars, self._unopened, self._job, self._workers = tars, total, job, workers
        self._few = total < workers
        self._opening = 0
        self._open: dict[str, _Open] = {}

    def __iter__(self) -> Iterator[Routed | None]:
        while self._unopened or self._opening or self._open:
            yield self._next()

    def opened(self, opened: Opened | None) -> None:
        """None for a tar that needs no more work."""
        self._opening -= 1
        if self.allowed is not None:
            self.allowed -= opened.taken if opened else 0
            self._sharing -= 1
            self._unopened *= self.allowed > 0
        if opened:
            state = _Open(opened.tar, deque(opened.batches), list(opened.pieces))
            self._open[opened.tar.pending.entry.name] = state

    def predicted(self, batch: Predicted) -> None:
        state = self._open[batch.tar]
        state.flying -= 1
        state.on_copy.discard(batch.piece.groups.start)
        state.pieces.append(batch.piece)

    def _next(self) -> Routed | None:
        for name, state in self._open.items():
            if not (state.waiting or state.flying):
                del self._open[name]
                return Routed(
                    JoinJob(self._job.samples), Join(state.tar, state.pieces), state.tar.worker
                )
            if state.waiting and (not state.tar.worker or len(state.on_copy) < _BATCHES_ON_A_COPY):
                state.on_copy.add(state.waiting[0].first)
                return self._batch(state, state.tar.worker)
        busy = self._opening + sum(bool(state.waiting) for state in self._open.values())
        if busy >= self._workers:
            return None
        # Under a limit, a tar's share depends on what those before it held.
        if self._unopened and (self.allowed is None or not self._opening):
            self._unopened, self._opening = self._unopened - 1, self._opening + 1
            most = self.allowed and -(-self.allowed // max(1, self._sharing))
            return Routed(replace(self._job, most=most), next(self._tars))
        longest = max(self._open.values(), key=lambda state: len(state.waiting), default=None)
        if longest and len(longest.waiting) >= (1 if self._few else _WORTH_SHARING):
            return self._batch(longest, "")
        return None

    def _batch(self, state: _Open, worker: str) -> Routed:
        state.flying += 1
        return Routed(self._job.samples, state.waiting.popleft(), worker)
