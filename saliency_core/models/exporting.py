"""One of our models as a single ONNX file, from a photo of any size to its map."""

import onnx
from onnx import TensorProto, compose, helper, numpy_helper, parser

from saliency_core.errors import UsageError
from saliency_core.features.graphs import NO_GRAPH, backbone_orders, graph_of, head_order
from saliency_core.features.requests import SCORES_PER_CELL
from saliency_core.io import files, urls
from saliency_core.models.base import Model
from saliency_core.models.harf import Harf
from saliency_core.recipes.recipe import CELL

_PRODUCER = "saliency-flows"
_AROUND = """
saliency (uint8[height, width, 3] photo) => (float[height, width] map)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] both = {{0, 1}},
 int64[4] square = {{1, 3, {size}, {size}}}, int64[4] small = {{1, 3, {side}, {side}}},
 float least = {{0}}, float most = {{1}}, float sharpness = {{{sharpness}}}>
{{
    batch = Unsqueeze(photo, zero)
    planes = Transpose <perm = [0, 3, 1, 2]> (batch)
    floats = Cast <to = 1> (planes)
    square_planes = Resize <mode = "linear", antialias = 1> (floats, , , square)
    square_whole = Round(square_planes)
    square_pixels = Transpose <perm = [0, 2, 3, 1]> (square_whole)
    backbone_photos = Cast <to = 2> (square_pixels)
    guide_planes = Resize <mode = "linear", antialias = 1> (floats, , , small)
    guide_whole = Round(guide_planes)
    guide_pixels = Transpose <perm = [0, 2, 3, 1]> (guide_whole)
    head_guide = Cast <to = 2> (guide_pixels)
    score_plane = Unsqueeze(score, one)
    sides = Shape <end = 2> (photo)
    full = Concat <axis = 0> (one, one, sides)
    logits = Resize <mode = "linear"> (score_plane, , , full)
    sharp = Mul(logits, sharpness)
    probability = Sigmoid(sharp)
    bounded = Clip(probability, least, most)
    map = Squeeze(bounded, both)
}}
"""
"""Before and after the networks. They come in between, at the node that makes `score_plane`."""


def check_exportable(model: Model) -> Harf:
    if not isinstance(model, Harf) or not model.head_arrays:
        raise UsageError(
            f"{model.id} cannot be exported. Only fast, default, large and the models that are "
            "trained like them have a token head, which finds the subject without the regions."
        )
    return model


def check_replaceable(url: urls.Location) -> None:
    """Refuse to replace any file but an earlier export."""
    if files.exists(url) and _PRODUCER.encode() not in files.read_range(url, 0, 64):
        raise UsageError(f"{urls.display(url)} is not an earlier export. Choose another --out.")


def export_model(model: Harf) -> bytes:
    """The backbone and the head, without the tree and the closer looks."""
    settings = model.recipe.backbone
    if (stored := graph_of(*backbone_orders(settings))) == NO_GRAPH:
        raise UsageError(f"{model.id} cannot be exported: ONNX cannot express {settings.name}.")
    backbone = compose.add_prefix(onnx.load_from_string(stored), "backbone_")
    head = _head(model, grid := settings.size // CELL)
    sharpness = float(model.recipe.refinement.sharpness)
    graph = parser.parse_graph(
        _AROUND.format(size=settings.size, side=grid * SCORES_PER_CELL, sharpness=sharpness)
    )
    layers = [each.name for each in backbone.graph.output]
    middle = next(n for n, node in enumerate(graph.node) if "score_plane" in node.output)
    nodes = [
        *graph.node[:middle],
        *backbone.graph.node,
        helper.make_node("Concat", layers, ["head_tokens"], axis=-1),
        *head.graph.node,
        helper.make_node("Identity", [head.graph.output[0].name], ["score"]),
        *graph.node[middle:],
    ]
    weights = [*graph.initializer, *backbone.graph.initializer, *head.graph.initializer]
    whole = helper.make_model(
        helper.make_graph(nodes, model.id, graph.input, graph.output, weights),
        opset_imports=backbone.opset_import,
        ir_version=backbone.ir_version,
        producer_name=_PRODUCER,
    )
    return whole.SerializeToString()


def _head(model: Harf, grid: int) -> onnx.ModelProto:
    """The head's graph with its weights inside."""
    head = onnx.load_from_string(graph_of(head_order(model.head_arrays, grid)))
    for each in head.graph.initializer:
        if each.data_location == TensorProto.EXTERNAL:
            weights = model.head_arrays[each.name].astype("float32")
            each.CopyFrom(numpy_helper.from_array(weights, each.name))
    return compose.add_prefix(head, "head_")
