"""From a PyTorch module to an ONNX graph for the CPU, with 8-bit linear layers where they are safe.

    python -m saliency_core.features.export FILE ORDER [FILE ORDER ...]

It runs as a program of its own, so that the process that predicts never holds PyTorch.
"""

import io
import json
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from saliency_core.errors import UsageError
from saliency_core.features.graphs import NO_GRAPH, Order, Session
from saliency_core.features.requests import SCORES_PER_CELL
from saliency_core.features.sessions import runtime
from saliency_core.recipes.recipe import BackboneSettings
from saliency_core.regions.scaling import resize

Linear = Callable[..., Tensor]

_LARGEST_WEIGHT = 63
"""With all 8 bits, AVX2's 16-bit sums of products would saturate."""
_MOST_ERROR, _MOST_INT8_ERROR = 1e-3, 0.25
"""Of the tokens' norm. A backbone that 8 bits change by more is kept in float32."""
_EVEN_TOKENS = "vit_small_patch14_dinov2.lvd142m"
"""The one backbone that is known to lose nothing when all its tokens share a scale."""
_REFUSALS = (
    torch.onnx.OnnxExporterError,
    *(AssertionError, AttributeError, LookupError, NotImplementedError, TypeError, ValueError),
    *(
        getattr(runtime().capi.onnxruntime_pybind11_state, name)
        for name in ("InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NotImplemented")
    ),
)
"""What a network's own code causes every time. The verdict is cached, so any other error, such as a
lack of memory, must stop the export instead."""


def export(order: Order) -> bytes:
    if "refiner" in order:
        return _refiner_graph()
    return _backbone_graph(**order) if "backbone" in order else _head_graph(**order)


def _backbone_graph(backbone: dict[str, Any], int8: bool) -> bytes:
    from skimage import data

    from saliency_core.features.backbone import TokenBackbone

    settings = BackboneSettings(**backbone)
    module = TokenBackbone(settings)
    photo = resize(data.astronaut(), settings.size, settings.size)[None]
    # Another picture than the one traced, so that a value that was taken for a constant shows.
    other = photo[:, ::-1].copy()
    with torch.no_grad():
        expected = torch.cat(module(torch.from_numpy(other)), dim=-1).numpy()
    in_int8 = _int8_linear if settings.name == _EVEN_TOKENS else _int8_linear_by_token
    for linear in (in_int8, None) if int8 else (None,):
        with suppress(*_REFUSALS):
            with _Fusing(linear):
                graph = _traced(module, {"photos": torch.from_numpy(photo)})
            found = np.concatenate(Session(graph)(other), axis=-1)
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            if error <= (_MOST_INT8_ERROR if linear else _MOST_ERROR):
                return graph
    return NO_GRAPH


def _head_graph(shapes: dict[str, list[int]], grid: int) -> bytes:
    """Its weights are left outside, so that one graph serves every head of this shape."""
    from saliency_core.features.head import restore_head

    head = restore_head(
        {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, "cpu"
    )
    side = grid * SCORES_PER_CELL
    inputs = {
        "tokens": torch.zeros(1, grid, grid, head.embed.in_features),
        "guide": torch.zeros(1, side, side, 3, dtype=torch.uint8),
    }
    # Equal weights would be taken for one.
    for weight in head.parameters():
        nn.init.normal_(weight)
    model = onnx.load_from_string(
        _traced(head, inputs, export_params=False, do_constant_folding=False)
    )
    for given in [each for each in model.graph.input if each.name in shapes]:
        model.graph.input.remove(given)
        model.graph.initializer.add(
            name=given.name,
            dims=shapes[given.name],
            data_type=onnx.TensorProto.FLOAT,
            data_location=onnx.TensorProto.EXTERNAL,
        ).external_data.add(key="location", value="weights")
    return model.SerializeToString()


def _refiner_graph() -> bytes:
    """It takes tiles of any size."""
    from saliency_core.features.refiner import load_refiner
    from saliency_core.features.refiner_graph import WEIGHTS

    shapes = {"pixels": (1, 64, 64, 3), "alpha": (1, 64, 64), "clues": (1, 32, 32, 5)}
    inputs = {name: torch.zeros(shape, dtype=torch.uint8) for name, shape in shapes.items()}
    axes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in inputs}
    return _traced(load_refiner(WEIGHTS), inputs, dynamic_axes=axes)


def _traced(module: nn.Module, inputs: dict[str, Tensor], **options: Any) -> bytes:
    written: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            written,
            input_names=list(inputs),
            opset_version=20,
            dynamo=False,
            autograd_inlining=False,
            **options,
        )
    return written.getvalue()


class _Fusing(TorchFunctionMode):
    """While a module is traced, swaps two of PyTorch's functions for ONNX Runtime's own kernels."""

    def __init__(self, linear: Linear | None) -> None:
        super().__init__()
        self._linear = linear

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.jit.is_tracing():
            if function is F.linear and self._linear and isinstance(args[1], nn.Parameter):
                return self._linear(args[0], _Weights(*args[1:], **kwargs))
            if function is F.scaled_dot_product_attention and _is_plain(args, kwargs):
                count, heads, tokens = map(int, args[0].shape[:3])
                joined = _Attention.apply(*(x.transpose(1, 2).flatten(2) for x in args), heads)
                return joined.reshape(count, tokens, heads, -1).transpose(1, 2)
        return function(*args, **kwargs)


def _is_plain(args: tuple, kwargs: dict) -> bool:
    """Attention with no mask, no dropout and the usual scale."""
    options = (*args[3:], *kwargs.values())
    return args[0].ndim == 4 and not any(isinstance(x, Tensor) or x for x in options)


class _Weights:
    """Hides a layer's parameters from the tracer, which would keep them in float32 too."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        self.narrows = int(weight.shape[0]) < int(weight.shape[1])


def _int8_linear(x: Tensor, layer: _Weights) -> Tensor:
    return _Int8Linear.apply(x, layer)


def _int8_linear_by_token(x: Tensor, layer: _Weights) -> Tensor:
    """Inside a transformer's MLPs a few tokens are huge, and would drown the rest."""
    if not layer.narrows:
        return _int8_linear(x, layer)
    peaks = x.abs().amax(dim=-1, keepdim=True).clamp_min(1e-6)
    found = _int8_linear(x / peaks, _Weights(layer.weight)) * peaks
    return found if layer.bias is None else found + layer.bias


class _Int8Linear(torch.autograd.Function):
    """Activations are scaled photo by photo, so a batch changes nothing."""

    @staticmethod
    def forward(_: Any, x: Tensor, layer: _Weights) -> Tensor:
        return F.linear(x, layer.weight, layer.bias)

    @staticmethod
    def symbolic(graph: Any, x: Any, layer: _Weights) -> Any:
        scales = layer.weight.abs().amax(dim=1).clamp_min(1e-12) / _LARGEST_WEIGHT
        whole = (layer.weight.T / scales).round().to(torch.int8).contiguous()
        bias = torch.zeros_like(scales) if layer.bias is None else layer.bias.detach()
        constants = whole, scales, torch.tensor(0, dtype=torch.int8), bias
        inputs = (graph.op("Constant", value_t=each) for each in constants)
        found = graph.op("com.microsoft::DynamicQuantizeMatMul", x, *inputs)
        return found.setType(x.type().with_sizes([*_sizes(x)[:-1], len(scales)]))


class _Attention(torch.autograd.Function):
    """Over (N, tokens, channels)."""

    @staticmethod
    def forward(_: Any, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        split = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
        return F.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, heads: int) -> Any:
        found = graph.op("com.microsoft::MultiHeadAttention", query, key, value, num_heads_i=heads)
        return found.setType(query.type().with_sizes([*_sizes(query)[:-1], _sizes(value)[-1]]))


def _sizes(value: Any) -> list[int | None]:
    return value.type().varyingSizes()


if __name__ == "__main__":
    try:
        for file, order in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
            Path(file).write_bytes(export(json.loads(order)))
    except UsageError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
