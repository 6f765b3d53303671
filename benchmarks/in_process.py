"""A cluster that keeps all work where `process_time` counts it."""

from saliency_flows.runtime.cluster import Cluster
from saliency_flows.runtime.jobs import Work


class InProcess(Cluster):
    def run(self, job, shards, total, **_):
        return (job.run(shard, Work(job)) for shard in shards)
