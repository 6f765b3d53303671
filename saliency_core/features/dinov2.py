"""DINOv2's forward pass, straight from timm's weights.

It gives what timm gives. It exists because importing timm takes longer than importing PyTorch,
in every worker and for every single photo.
"""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

NAMES = re.compile(r"vit_(small|base|large)_patch14_dinov2\.lvd142m")
PATCH = 14
HEAD_WIDTH = 64


class DinoV2:
    def __init__(
        self, state: dict[str, Tensor], size: int, device: str, dtype: torch.dtype
    ) -> None:
        self.grid = size // PATCH
        self.depth = sum(name.endswith("ls1.gamma") for name in state)
        state = dict(state)
        for block in range(self.depth):
            for scale, layer in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
                gamma, name = state.pop(f"blocks.{block}.{scale}.gamma"), f"blocks.{block}.{layer}"
                state[f"{name}.weight"] = state[f"{name}.weight"] * gamma[:, None]
                state[f"{name}.bias"] = state[f"{name}.bias"] * gamma
        positions = state.pop("pos_embed")
        state["cls_token"] = state["cls_token"] + positions[:, :1]
        side = math.isqrt(positions.shape[1] - 1)
        state["positions"] = F.interpolate(
            positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2),
            (self.grid, self.grid),
            mode="bicubic",
            antialias=True,
        )
        self.state = {name: tensor.to(device, dtype) for name, tensor in state.items()}

    def __call__(self, photos: Tensor, blocks: Sequence[int]) -> list[Tensor]:
        """The normalised patch tokens after each of `blocks`, as (N, C, grid, grid)."""
        patches = F.conv2d(photos, *self._layer("patch_embed.proj"), stride=PATCH)
        patches = (patches + self.state["positions"]).flatten(2).transpose(1, 2)
        x = torch.cat([self.state["cls_token"].expand(len(photos), -1, -1), patches], dim=1)
        outputs = []
        for block in range(max(blocks) + 1):
            name = f"blocks.{block}"
            mixed = F.linear(self._norm(x, f"{name}.norm1"), *self._layer(f"{name}.attn.qkv"))
            query, key, value = mixed.unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
            x += F.linear(attended, *self._layer(f"{name}.attn.proj"))
            hidden = F.linear(self._norm(x, f"{name}.norm2"), *self._layer(f"{name}.mlp.fc1"))
            x += F.linear(F.gelu(hidden), *self._layer(f"{name}.mlp.fc2"))
            if block in blocks:
                tokens = self._norm(x[:, 1:], "norm").unflatten(1, (self.grid, self.grid))
                outputs.append(tokens.permute(0, 3, 1, 2))
        return outputs

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._layer(name), eps=1e-6)
