"""The token head: a small network that scores each point of a photo from its tokens."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CONTEXT_GRID = 9


class TokenHead(nn.Module):
    """Reasons on the token grid, then places edges 8 times finer with the photo's help."""

    def __init__(self, channels: int, width: int, depth: int, fine: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, width)
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(depth)), nn.LayerNorm(width))
        self.spread = nn.Linear(width, 16 * fine)
        self.colour = nn.Conv2d(3, fine, 4, stride=2, padding=1)
        self.near = nn.Conv2d(fine, fine, 3, padding=1)
        self.far = nn.Conv2d(fine, fine, 3, padding=2, dilation=2)
        self.edges = nn.Conv2d(fine, 4, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, tokens: Tensor, guide: Tensor) -> Tensor:
        """From (N, H, W, C) tokens and (N, 8H, 8W, 3) bytes to (N, 8H, 8W) logits."""
        count, rows, columns = tokens.shape[:3]
        coarse = self.spread(self.blocks(self.embed(tokens))).unflatten(3, (4, 4, -1))
        coarse = (
            coarse.transpose(2, 3).reshape(count, 4 * rows, 4 * columns, -1).permute(0, 3, 1, 2)
        )
        colour = self.colour(guide.to(tokens.dtype).sub_(115).mul_(1 / 60).permute(0, 3, 1, 2))
        fine = self.near((coarse + colour).relu_()).relu_()
        fine = fine + self.far(fine).relu_()
        return F.pixel_shuffle(self.edges(fine) + coarse[:, :1], 2)[:, 0]

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: x.float().cpu().contiguous().numpy() for name, x in self.state_dict().items()}


def restore_head(arrays: Mapping[str, np.ndarray], device: str) -> TokenHead:
    width, channels = arrays["embed.weight"].shape
    depth = sum(name.endswith(".local.weight") for name in arrays)
    head = TokenHead(channels, width, depth, len(arrays["near.weight"]))
    head.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return head.to(device).eval()


class _Block(nn.Module):
    """Mixes neighbouring tokens, attends to a coarse view of the whole photo, mixes channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.attended = nn.Linear(width, width)
        self.channels = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        count, half = len(x), int(x.shape[-1]) // 2
        x = x + self.local(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        normed = self.norm(x)
        context = _coarser(int(x.shape[1]), int(x.shape[2]), x.device) @ normed.flatten(1, 2)
        key, value = self.key_value(context).reshape(count, -1, 2, 2, half).permute(2, 0, 3, 1, 4)
        query = self.query(normed).reshape(count, -1, 2, half).transpose(1, 2)
        attention = torch.softmax(query @ key.transpose(2, 3) / half**0.5, dim=-1)
        x = x + self.attended((attention @ value).transpose(1, 2).reshape(x.shape))
        return x + self.channels(x)


def _coarser(rows: int, columns: int, device: torch.device) -> Tensor:
    """Adaptive average pooling as a matrix: ONNX has it only for sides that divide evenly."""
    return torch.tensor(np.kron(_windows(rows), _windows(columns))).to(device, non_blocking=True)


def _windows(side: int) -> np.ndarray:
    edges, cells = np.arange(_CONTEXT_GRID + 1) * side / _CONTEXT_GRID, np.arange(side)
    inside = (cells >= np.floor(edges[:-1, None])) & (cells < np.ceil(edges[1:, None]))
    return (inside / inside.sum(axis=1, keepdims=True)).astype(np.float32)
