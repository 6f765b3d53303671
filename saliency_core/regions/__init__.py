"""Over-segmentations and the hierarchies built on them."""
