"""Both pairs of networks beside the same in PyTorch."""

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn
from torch.nn import functional

from benchmarks import torch_models
from fracax.models import Discriminator, Generator
from tests.models.side_by_side import train_both


def activate(x):
    return functional.rms_norm(
        functional.leaky_relu(x, 0.2).movedim(1, -1), x.shape[1:2], eps=1e-6
    ).movedim(-1, 1)


def double(x):
    return functional.pixel_shuffle(x.unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2), 2)


class ConvolutionalPair(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.ModuleList(
            [nn.Linear(116, 49 * 8), nn.Conv2d(8, 16, 3, 1, 1), nn.Conv2d(4, 4, 3, 1, 1)]
        )
        self.down = nn.ModuleList([nn.Conv2d(1, 4, 4, 2, 1), nn.Conv2d(4, 8, 4, 2, 1)])
        self.head = nn.Sequential(nn.Linear(49 * 8, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1))

    def forward(self, noise):
        x = self.up[0](torch.hstack([noise[:, :16], 4 * functional.one_hot(noise.argmax(1), 100)]))
        x = self.up[1](activate(x.reshape(-1, 7, 7, 8).movedim(-1, 1)))
        x = 2 * double(self.up[2](activate(double(x)))).sigmoid() - 1
        for layer in self.down:
            x = functional.leaky_relu(layer(x), 0.2)
        return self.head(x.movedim(1, -1).flatten(1))


@pytest.mark.parametrize("convolutional", [False, True])
def test_they_train_as_in_pytorch(convolutional):
    options = {"convolutional": convolutional, "width": 4, "rngs": nnx.Rngs(0)}
    ours = nnx.Sequential(Generator(**options), Discriminator(**options))
    plain = torch_models.mlp(100, 128, 784), nn.Sigmoid(), torch_models.mlp(784, 128, 1)
    theirs = ConvolutionalPair() if convolutional else nn.Sequential(*plain)
    names = ("first", "middle", "hidden", "last")
    layers = [getattr(net, name) for net in ours.layers for name in names if hasattr(net, name)]
    arrays = [np.array(p[...]) for layer in layers for p in (layer.kernel, layer.bias)]
    for parameter, array in zip(theirs.parameters(), arrays, strict=True):
        parameter.data = torch.tensor(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T)
    noise = np.array(jax.random.normal(jax.random.key(0), (8, 100)))
    losses = train_both(
        ours,
        lambda pair: nnx.softplus(-pair(noise)).mean(),
        theirs,
        lambda pair: functional.softplus(-pair(torch.tensor(noise))).mean(),
    )
    np.testing.assert_allclose(*losses, rtol=1e-3, atol=1e-6)
    assert losses[0][-1] < losses[0][0] / 2
