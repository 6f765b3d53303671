"""Clusters, the shard runner and the Prefect server."""
