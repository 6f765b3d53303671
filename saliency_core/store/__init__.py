"""Durable state: files, leases, commit markers and Zarr shards."""
