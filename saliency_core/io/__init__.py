"""Paths and URLs, atomic writes, and the lease on a folder."""
