"""ResNet-18 with the stem for small images: one 3x3 convolution and no pooling."""

import jax
from flax import nnx


class ConvNorm(nnx.Module):
    def __init__(self, fan_in: int, fan_out: int, size: int, stride: int, rngs: nnx.Rngs):
        # Equal padding on both sides, as in PyTorch; "SAME" is lopsided at stride 2.
        self.conv = nnx.Conv(
            fan_in,
            fan_out,
            (size, size),
            stride,
            padding=size // 2,
            use_bias=False,
            kernel_init=nnx.initializers.variance_scaling(2, "fan_out", "normal"),
            rngs=rngs,
        )
        self.norm = nnx.BatchNorm(fan_out, momentum=0.9, epsilon=1e-5, rngs=rngs)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return self.norm(self.conv(x), use_running_average=not train)


class Block(nnx.Module):
    def __init__(self, fan_in: int, fan_out: int, rngs: nnx.Rngs):
        stride = 1 if fan_in == fan_out else 2
        self.first = ConvNorm(fan_in, fan_out, 3, stride, rngs)
        self.second = ConvNorm(fan_out, fan_out, 3, 1, rngs)
        self.shortcut = None if stride == 1 else ConvNorm(fan_in, fan_out, 1, stride, rngs)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        residual = self.second(nnx.relu(self.first(x, train)), train)
        return nnx.relu(residual + (x if self.shortcut is None else self.shortcut(x, train)))


class ResNet18(nnx.Module):
    """11.2 million parameters at the usual `width` of 64. Images have their channels last."""

    def __init__(self, channels: int, classes: int, width: int = 64, *, rngs: nnx.Rngs):
        widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        self.stem = ConvNorm(channels, width, 3, 1, rngs)
        self.blocks = nnx.data([Block(widths[i], widths[i + 1], rngs) for i in range(8)])
        self.head = nnx.Linear(widths[-1], classes, rngs=rngs)

    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = nnx.relu(self.stem(images, train))
        for block in self.blocks:
            x = block(x, train)
        return self.head(x.mean(axis=(1, 2)))
