"""Small networks, as a user would bring them. Their maps are known without our code."""

import torch
from torch import nn
from torch.nn import functional as F


class Redness(nn.Module):
    def __init__(self, gain=6.0):
        super().__init__()
        self.mix = nn.Conv2d(3, 1, 1)
        self.mix.weight.data = gain * torch.tensor([1.0, -0.6, -0.4]).reshape(1, 3, 1, 1)
        self.mix.bias.data.fill_(-0.5)

    def forward(self, photos):
        return self.mix(photos).sigmoid()


class Logits(Redness):
    def forward(self, photos):
        return self.mix(photos)


class SideOutputs(Redness):
    def forward(self, photos):
        found = super().forward(photos)
        return photos.mean((2, 3)), F.avg_pool2d(found, 2), found, 1 - found


class Refining(Redness):
    def forward(self, photos):
        return -self.mix(photos), self.mix(photos)


class ChannelsLast(Redness):
    def forward(self, photos):
        return super().forward(photos.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def build():
    return Redness()


def sized():
    module = Redness()
    module.input_size = (48, 64)
    return module


def logits():
    return Logits()


def several():
    return SideOutputs()
