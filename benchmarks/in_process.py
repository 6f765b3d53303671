"""A cluster that keeps all work where `process_time` counts it. Importing it leaves Prefect out."""

from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Work
from saliency_flows.mode import run_directly

run_directly()


class InProcess(Cluster):
    def _start(self, job, shards, *_):
        return "cpu, in this process", ((x, x.job.run(x.shard, Work())) for x in shards if x)
