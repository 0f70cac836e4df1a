"""The examples' networks in PyTorch, as references for tests and timings."""

import torch
from torch import nn


def _conv_norm(fan_in: int, fan_out: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(fan_in, fan_out, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(fan_out))


class _Block(nn.Module):
    def __init__(self, fan_in: int, fan_out: int, stride: int):
        super().__init__()
        first, second = _conv_norm(fan_in, fan_out, 3, stride), _conv_norm(fan_out, fan_out, 3, 1)
        self.branch = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = _conv_norm(fan_in, fan_out, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.branch(x) + self.shortcut(x))


def resnet18(channels: int, classes: int = 10) -> nn.Module:
    layers = [_conv_norm(channels, 64, 3, 1), nn.ReLU()]
    for fan_in, fan_out, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]:
        layers += [_Block(fan_in, fan_out, stride), _Block(fan_out, fan_out, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


def mlp(fan_in: int, hidden: int, fan_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(fan_in, hidden), nn.ReLU(), nn.Linear(hidden, fan_out))


def discriminator_loss(
    discriminator: nn.Module, real: torch.Tensor, fake: torch.Tensor
) -> torch.Tensor:
    on_real, on_fake = discriminator(torch.cat([real, fake])).chunk(2)
    return -(nn.functional.logsigmoid(on_real) + nn.functional.logsigmoid(-on_fake)).mean()
