"""What a worker does with many small blocks of kept predictions: it writes one large file."""

from dataclasses import dataclass

from saliency_core.io.lease import Permit
from saliency_core.ledger.kept import Span, write_pack
from saliency_flows.cluster.jobs import Job, Work

Blocks = list[tuple[str, Span]]


@dataclass(frozen=True)
class PackJob(Job[Blocks, str]):
    permit: Permit

    label = "Packing"
    unit = "MB"
    seconds_per_unit = 0.01

    def units(self, shard: Blocks, result: str) -> float:
        return sum(span.size for _, span in shard) / 1e6

    def run(self, shard: Blocks, work: Work) -> str:
        self.permit.confirm()
        return write_pack(self.permit.folder, shard)
