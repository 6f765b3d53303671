"""Prefect flows that run saliency over a Dask cluster."""
