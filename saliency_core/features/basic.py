"""The basic regional feature of the HARF paper: contrasts and properties, as named columns."""

import numpy as np

from saliency_core.features import contrasts
from saliency_core.features.appearance import measure_appearance
from saliency_core.features.geometry import centroids, geometric_properties, perimeters
from saliency_core.features.messages import DeepDistances
from saliency_core.regions.tree import Tree

Columns = dict[str, np.ndarray]
"""Named features, each with a value for every node."""


def basic_features(
    pixels: np.ndarray, tree: Tree, deep: DeepDistances, bins: int, filter_bank: bool
) -> Columns:
    look = measure_appearance(pixels, tree, bins, filter_bank)
    weights = contrasts.neighbour_weights(tree, centroids(look.columns, look.rows))
    elementary: dict[str, tuple[np.ndarray, contrasts.Distance]] = {}
    for name, means in look.colours.items():
        elementary[f"{name}_mean"] = means, contrasts.euclidean
    for name, histograms in look.histograms.items():
        elementary[f"{name}_histogram"] = histograms, contrasts.chi_squared

    columns = {}
    for name, (table, distance) in elementary.items():
        between = distance(table, *tree.neighbours)
        columns[f"local/{name}"] = contrasts.local_contrast(tree, weights, between)
        columns[f"border/{name}"] = contrasts.border_contrast(tree, table, distance)
    for layer, between in enumerate(deep.to_neighbours):
        columns[f"local/deep_{layer + 1}"] = contrasts.local_contrast(tree, weights, between)
        columns[f"border/deep_{layer + 1}"] = deep.to_border[layer]
    for name, values in geometric_properties(tree, look.columns, look.rows).items():
        columns[f"property/{name}"] = values
    for name, values in look.variances.items():
        columns[f"property/{name}_variance"] = values
    # These are not in the paper.
    columns["extra/frame_contact"] = tree.frame_contact / perimeters(tree)
    columns["extra/neighbour_weight"] = np.bincount(tree.neighbours[0], weights, len(tree.parent))
    for name, values in zip("lab", look.colours["lab"].T, strict=True):
        columns[f"extra/lab_{name}"] = values
    return {name: values.astype(np.float32) for name, values in columns.items()}
