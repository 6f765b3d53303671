"""A cluster that keeps all work where `process_time` counts it."""

from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Work


class InProcess(Cluster):
    def run(self, job, shards, total, **_):
        return (job.run(shard, Work(job)) for shard in shards)
