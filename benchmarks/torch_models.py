"""Our networks in PyTorch, as references for tests and timings."""

from collections import OrderedDict

import torch
from torch import nn


def _conv_norm(fan_in: int, fan_out: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(fan_in, fan_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(fan_out)


class _Block(nn.Module):
    def __init__(self, fan_in: int, fan_out: int, stride: int):
        super().__init__()
        self.conv1, self.bn1 = _conv_norm(fan_in, fan_out, 3, stride)
        self.conv2, self.bn2 = _conv_norm(fan_out, fan_out, 3, 1)
        self.downsample = nn.Sequential(*(_conv_norm(fan_in, fan_out, 1, 2) if stride > 1 else ()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return torch.relu(residual + self.downsample(x))


def resnet18(channels: int, classes: int = 10, width: int = 64, small: bool = True) -> nn.Module:
    """Its weights have the names that `timm` gives them."""
    stem = _conv_norm(channels, width, *((3, 1) if small else (7, 2)))
    pool = nn.Identity() if small else nn.MaxPool2d(3, 2, 1)
    layers = OrderedDict(conv1=stem[0], bn1=stem[1], relu=nn.ReLU(), maxpool=pool)
    for stage in range(4):
        stride, size = min(stage + 1, 2), width << stage
        blocks = _Block(size // stride, size, stride), _Block(size, size, 1)
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(size, classes))
    return nn.Sequential(layers)


def mlp(fan_in: int, hidden: int, fan_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(fan_in, hidden), nn.ReLU(), nn.Linear(hidden, fan_out))


def discriminator_loss(
    discriminator: nn.Module, real: torch.Tensor, fake: torch.Tensor
) -> torch.Tensor:
    on_real, on_fake = discriminator(torch.cat([real, fake])).chunk(2)
    return -(nn.functional.logsigmoid(on_real) + nn.functional.logsigmoid(-on_fake)).mean()
