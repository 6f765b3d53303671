"""The token head: a small network that scores each point of a photo from its tokens."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from saliency_core.recipes.recipe import TokenScoreSettings

_CONTEXT_GRID = 9
_FINE_CHANNELS = 8


class TokenHead(nn.Module):
    """Reasons on the token grid, then places edges 8 times finer with the photo's help."""

    def __init__(self, channels: int, settings: TokenScoreSettings) -> None:
        super().__init__()
        width, fine = settings.width, _FINE_CHANNELS
        self.embed = nn.Linear(channels, width)
        self.blocks = nn.Sequential(
            *(_Block(width) for _ in range(settings.depth)), nn.LayerNorm(width)
        )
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


def restore_head(
    arrays: dict[str, np.ndarray], settings: TokenScoreSettings, device: str
) -> TokenHead:
    head = TokenHead(arrays["embed.weight"].shape[1], settings)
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
        count, half = len(x), x.shape[-1] // 2
        x = x + self.local(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        normed = self.norm(x)
        context = F.adaptive_avg_pool2d(normed.permute(0, 3, 1, 2), _CONTEXT_GRID).permute(
            0, 2, 3, 1
        )
        key, value = self.key_value(context).reshape(count, -1, 2, 2, half).permute(2, 0, 3, 1, 4)
        query = self.query(normed).reshape(count, -1, 2, half).transpose(1, 2)
        attention = torch.softmax(query @ key.transpose(2, 3) / half**0.5, dim=-1)
        x = x + self.attended((attention @ value).transpose(1, 2).reshape(x.shape))
        return x + self.channels(x)
