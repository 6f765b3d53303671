"""A cluster that keeps all work where `process_time` counts it."""

from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Work


class InProcess(Cluster):
    def _start(self, job, shards, *_):
        return "cpu, in this process", ((x, x.job.run(x.shard, Work())) for x in shards if x)
