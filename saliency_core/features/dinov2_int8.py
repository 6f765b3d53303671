"""DINOv2-S on the CPU, with 8-bit linear layers on ONNX Runtime.

The graph is built from the same weights as the float network, in a fraction of a second, so no
converted copy is stored. Activations are scaled photo by photo, so a batch changes nothing.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saliency_core.features.dinov2 import HEAD_WIDTH, PATCH, DinoV2

# ONNX Runtime reports usage to its makers unless this is set before its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

_LARGEST_WEIGHT = 63
"""With all 8 bits, AVX2's 16-bit sums of products would saturate."""
_FUSED = "com.microsoft"


class DinoV2Int8:
    def __init__(self, network: DinoV2, blocks: Sequence[int]) -> None:
        self.grid = network.grid
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(
            _Graph(network).serialised(blocks), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, photos: Tensor) -> list[Tensor]:
        """What `DinoV2` gives for the same blocks."""
        patches = photos.unflatten(2, (-1, PATCH)).unflatten(4, (-1, PATCH))
        patches = patches.permute(0, 2, 4, 1, 3, 5).reshape(len(photos), 1, self.grid**2, -1)
        outputs = [self.session.run(None, {"patches": one.numpy()}) for one in patches]
        layers = (torch.from_numpy(np.concatenate(layer)) for layer in zip(*outputs, strict=True))
        return [x[:, 1:].unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2) for x in layers]


class _Graph:
    def __init__(self, network: DinoV2) -> None:
        self.state = {name: tensor.numpy() for name, tensor in network.state.items()}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def serialised(self, blocks: Sequence[int]) -> bytes:
        weight, bias = self._layer("patch_embed.proj")
        positions = self.state["positions"].reshape(len(bias), -1).T + bias
        x = self._op("MatMul", "patches", weight.reshape(len(bias), -1).T)
        x = self._op("Concat", self.state["cls_token"], self._op("Add", x, positions), axis=1)
        outputs = []
        for block in range(max(blocks) + 1):
            x = self._block(x, f"blocks.{block}", len(bias) // HEAD_WIDTH)
            if block in blocks:
                outputs.append(self._norm(x, "norm"))
        shape = (1, len(positions), weight[0].size)
        graph = helper.make_graph(
            self.nodes,
            "dinov2",
            [helper.make_tensor_value_info("patches", TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()

    def _block(self, x: str, name: str, heads: int) -> str:
        mixed = self._linear(self._norm(x, f"{name}.norm1"), f"{name}.attn.qkv")
        parts = [f"{name}.{part}" for part in ("query", "key", "value")]
        self.nodes.append(helper.make_node("Split", [mixed], parts, axis=-1))
        attended = self._op("MultiHeadAttention", *parts, num_heads=heads, domain=_FUSED)
        x = self._op("Add", x, self._linear(attended, f"{name}.attn.proj"))
        hidden = self._linear(self._norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        hidden = self._op("Gelu", hidden, domain=_FUSED)
        return self._op("Add", x, self._linear(hidden, f"{name}.mlp.fc2"))

    def _linear(self, x: str, name: str) -> str:
        weight, bias = self._layer(name)
        scales = np.abs(weight).max(axis=1).clip(1e-12) / _LARGEST_WEIGHT
        whole = np.rint(weight.T / scales).astype(np.int8)
        return self._op("DynamicQuantizeMatMul", x, whole, scales, "", bias, domain=_FUSED)

    def _norm(self, x: str, name: str) -> str:
        return self._op("LayerNormalization", x, *self._layer(name), epsilon=1e-6)

    def _layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]

    def _op(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name
