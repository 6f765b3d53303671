"""A photo's stored regions, as a table for people."""

import numpy as np
import pyarrow as pa

from saliency_core.feature_store.shards import Arrays
from saliency_core.models.extraction import stored_columns
from saliency_core.regions.tree import Tree

TABLE_KEYS = ("columns", "photo/rows", "photo/parent", "photo/leaves")


def regions_table(arrays: Arrays) -> pa.Table:
    """A row for each node of the photo's tree: where it is in the tree, then its features."""
    tree = Tree(arrays["photo/leaves"].astype(np.int32), arrays["photo/parent"])
    nodes = np.arange(len(tree.parent), dtype=np.int32)
    place = {
        "region": nodes,
        "parent": pa.array(tree.parent, pa.int32(), mask=tree.parent == nodes),
        "is_leaf": nodes < tree.leaf_count,
        "pixels": tree.areas.astype(np.int64),
    }
    return pa.table(place | stored_columns(arrays))
