"""The edge refiner: a small U-Net that turns a photo and a rough alpha into a matte."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

_OVERSHOOT = 0.02
"""The output passes 0 and 1 by this much before it is clipped, so that it can reach them."""


class EdgeRefiner(nn.Module):
    """Finds the subject at a quarter of the size, then unmixes each pixel between the two sides.

    No layer works at full size, which would be slow: each 2×2 block of pixels is 4 channels.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(24, 16)
        self.down4, self.mix4 = _layer(16, 24, stride=2), _layer(32, 32)
        self.down8 = nn.Sequential(_layer(32, 48, stride=2), _layer(48, 48))
        self.down16 = nn.Sequential(
            _layer(48, 80, stride=2), _layer(80, 80), _layer(80, 80), _layer(80, 48, size=1)
        )
        self.up8 = nn.Sequential(_layer(48, 48), _layer(48, 32, size=1))
        self.up4, self.narrow = _layer(32, 32), _layer(32, 16, size=1)
        self.rough = nn.Conv2d(32, 1, 1)
        self.fine = nn.Sequential(_layer(48, 24, size=1), _layer(24, 16), _layer(16, 16))
        self.last = nn.Conv2d(16, 8, 3, padding=1)
        for layer in self.rough, self.last:  # It starts by returning the alpha that it is given.
            for weights in layer.parameters():
                nn.init.zeros_(weights)
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor, alpha: Tensor, clues: Tensor) -> Tensor:
        """Return the (N, H, W) matte, from 0 to 1. H and W are multiples of 16.

        All are bytes: the (N, H, W, 3) photo, its (N, H, W) rough alpha, and the (N, H/2, W/2, 5)
        clues of `rendering/colour_clues.py`.
        """
        return opacity(self.logits(pixels, alpha, clues)[0]).clamp(0, 1)[:, 0]

    def logits(self, pixels: Tensor, alpha: Tensor, clues: Tensor) -> tuple[Tensor, Tensor]:
        """Return the matte's logits, and those of the first stage, at a quarter of the size."""
        photo = pixels.permute(0, 3, 1, 2).float().contiguous() / 255
        given = F.pixel_unshuffle(alpha[:, None].float() / 255, 2)
        blocks = F.pixel_unshuffle(photo, 2).unflatten(1, (3, 4))
        half = blocks.mean(2)
        quarter, given4 = F.avg_pool2d(half, 2), F.avg_pool2d(given.mean(1, keepdim=True), 2)
        detail = (blocks - half[:, :, None]).flatten(1, 2)
        clues = clues.permute(0, 3, 1, 2).float() / 128 - 1
        at2 = self.stem(_joined(half * 4 - 2, detail * 12, given * 2 - 1, clues))

        subject, behind = _sides(quarter, given4).chunk(2, dim=1)
        unmixed = _unmixed(quarter[:, :, None], subject, behind)
        sides = _joined(*unmixed, (subject - behind) * 3, given4 * 2 - 1, _length(subject - behind))
        at4 = self.mix4(torch.cat([self.down4(at2), sides], dim=1))
        at8 = self.down8(at4)
        at8 = self.up8(at8 + _doubled(self.down16(at8)))
        at4 = self.up4(at4 + _doubled(at8))
        rough = 2 * self.rough(at4) + _logit(given4) / 2

        found = torch.sigmoid(rough.detach())
        subject, behind = _enlarged(_sides(quarter, found), 2).chunk(2, dim=1)
        unmixed = _unmixed(blocks, subject, behind)
        sides = _joined(*unmixed, (subject - behind) * 3, _enlarged(found, 2) * 2 - 1)
        fine = self.fine(torch.cat([at2, _doubled(self.narrow(at4)), sides], dim=1))
        own, by_colour, by_given, by_rough, shared = (
            self.last(fine).contiguous().split([4, *[1] * 4], 1)
        )
        logits = 2 * (own + shared + by_colour * unmixed[0]) + by_rough * _enlarged(rough, 2)
        return F.pixel_shuffle(logits + (1 + by_given) * _logit(given), 2), rough


def load_refiner(path: Path) -> EdgeRefiner:
    refiner = EdgeRefiner()
    refiner.load_state_dict(load_file(path))
    return refiner.eval()


def opacity(logits: Tensor) -> Tensor:
    return torch.sigmoid(logits) * (1 + 2 * _OVERSHOOT) - _OVERSHOOT


def _logit(alpha: Tensor) -> Tensor:
    return torch.log((alpha + _OVERSHOOT) / (1 + _OVERSHOOT - alpha))


def _sides(colours: Tensor, alpha: Tensor) -> Tensor:
    """Return the mean colours of the sure subject and of the sure background near each pixel."""
    inside, outside = (side.square().square().square() for side in (alpha, 1 - alpha))
    sums = _joined(colours * inside, colours * outside, inside, outside)
    near = F.avg_pool2d(F.avg_pool2d(sums, 3, 1, 1), 3, 1, 1)
    far = F.avg_pool2d(F.avg_pool2d(F.avg_pool2d(sums, 4), 3, 1, 1), 3, 1, 1)
    sums = (near + 0.05 * _enlarged(far, 4)).contiguous()
    # Where a side is out of reach, its colour is the pixel's own, which says nothing.
    means = [
        (sums[:, 3 * i : 3 * i + 3] + 1e-5 * colours) / (sums[:, 6 + i : 7 + i] + 1e-5)
        for i in (0, 1)
    ]
    return torch.cat(means, dim=1)


def _unmixed(blocks: Tensor, subject: Tensor, behind: Tensor) -> list[Tensor]:
    """Return where each colour lies between the two sides', and its distance from each."""
    apart, offset = (subject - behind)[:, :, None], blocks - behind[:, :, None]
    along, gap, squares = (offset * apart).sum(1), apart.square().sum(1), offset.square().sum(1)
    share = ((2 * along - gap) / (gap + 0.003)).clamp(-2, 2)
    return [share, _compressed(squares), _compressed((squares - 2 * along + gap).abs())]


def _length(colours: Tensor) -> Tensor:
    return _compressed(colours.square().sum(1, keepdim=True))


def _compressed(squares: Tensor) -> Tensor:
    return torch.log(squares + 3e-4) / 2 + 2


def _layer(before: int, after: int, stride: int = 1, size: int = 3) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


def _joined(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)


def _doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2)


def _enlarged(values: Tensor, factor: int) -> Tensor:
    return F.interpolate(values, scale_factor=factor, mode="bilinear")
