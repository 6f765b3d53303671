"""Region features, in Zarr."""
