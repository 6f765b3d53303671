"""Region features, in Zarr."""

from saliency_core.feature_store.lookup import read_regions

__all__ = ["read_regions"]
