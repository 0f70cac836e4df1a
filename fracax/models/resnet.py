"""ResNet-18 (He et al., 2016)."""

import functools
import json
import os

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from fracax.models import hub

_IMAGENET_MEAN, _IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f")
_SMALL_SIDE = 4
_TORCH_NAMES = {
    "stem.conv": "conv1",
    "stem.norm": "bn1",
    "first.conv": "conv1",
    "first.norm": "bn1",
    "second.conv": "conv2",
    "second.norm": "bn2",
    "shortcut.conv": "downsample.0",
    "shortcut.norm": "downsample.1",
    "head": "fc",
    **{f"blocks.{index}": f"layer{index // 2 + 1}.{index % 2}" for index in range(8)},
}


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
        self.small_side = _SMALL_SIDE * stride

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if min(x.shape[1:3]) <= self.small_side:
            by_patches = functools.partial(_by_patches, self.conv)
            x = jax.lax.platform_dependent(x, cpu=by_patches, default=self.conv)
        else:
            x = self.conv(x)
        return self.norm(x, use_running_average=not train)


def _by_patches(conv: nnx.Conv, x: jax.Array) -> jax.Array:
    """One matrix product. On a CPU, XLA convolves small images up to a hundred times slower."""
    kernel, stride, (_, height, width, _) = conv.kernel[...], conv.strides, x.shape
    size = len(kernel)
    x = jnp.pad(x, [(0, 0), (size // 2, size // 2), (size // 2, size // 2), (0, 0)])
    taps = [
        x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(size, size)
    ]
    patches = jnp.concatenate(taps, axis=-1)
    rows = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return rows.reshape(*patches.shape[:3], -1)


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
    """A classifier of images, with 11.2 million parameters before its head.

    Args:
        classes: How many logits it returns.
        channels: Of the images.
        width: The channels of its first stage.
        small_images: Begin with one 3x3 convolution, for images of about 32 pixels. The original
            7x7 convolution and pooling shrink an image four times.
        rngs: For the first weights.
    """

    def __init__(
        self,
        classes: int,
        *,
        channels: int = 3,
        width: int = 64,
        small_images: bool = False,
        rngs: nnx.Rngs,
    ):
        self.small_images = small_images
        widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        size, stride = (3, 1) if small_images else (7, 2)
        self.stem = ConvNorm(channels, width, size, stride, rngs)
        self.blocks = nnx.data([Block(widths[i], widths[i + 1], rngs) for i in range(8)])
        self.head = nnx.Linear(widths[-1], classes, rngs=rngs)

    def __call__(self, images: ArrayLike, *, train: bool) -> jax.Array:
        """Logits. `train` uses the batch's own statistics, and updates the running ones.

        Args:
            images: Shaped `(count, height, width, channels)`. Floats are taken as they are. Bytes
                are normalized as for ImageNet, and may be grey where the model has colours.
            train: Whether this is a training step.
        """
        x = nnx.relu(self.stem(self._as_floats(jnp.asarray(images)), train))
        if not self.small_images:
            x = nnx.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])
        for block in self.blocks:
            x = block(x, train)
        return self.head(x.mean(axis=(1, 2)))

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike = "timm/resnet18.a1_in1k",
        *,
        classes: int | None = None,
        rngs: nnx.Rngs | None = None,
    ) -> "ResNet18":
        """Loads weights that have the names of `timm` and `torchvision`.

        Args:
            name: A model of the Hugging Face Hub, or a folder with a `model.safetensors`.
            classes: Replace the head with a new one, for this many classes.
            rngs: For that head. By default its seed is 0.
        """
        weights = hub.read(hub.locate(name, [hub.WEIGHTS]))
        if not weights.keys() >= {"conv1.weight", "fc.bias"} or "layer1.2.conv1.weight" in weights:
            raise ValueError(f"{name} is not a ResNet-18 with the names of `timm`.")
        (width, channels, size, _), count = weights["conv1.weight"].shape, len(weights["fc.bias"])
        sizes = {"channels": channels, "width": width, "small_images": size == 3}
        model = hub.fill(lambda: cls(count, **sizes, rngs=nnx.Rngs(0)), weights, _TORCH_NAMES)
        if classes is not None:
            model.head = nnx.Linear(8 * width, classes, rngs=nnx.Rngs(0) if rngs is None else rngs)
        return model

    def save_pretrained(self, folder: str | os.PathLike) -> None:
        """Writes a folder for `from_pretrained`."""
        config = {"architecture": "resnet18", "num_classes": self.head.out_features}
        hub.write(folder, hub.export(self, _TORCH_NAMES), json.dumps(config))

    def _as_floats(self, images: jax.Array) -> jax.Array:
        channels, is_bytes = self.stem.conv.in_features, images.dtype == jnp.uint8
        if not is_bytes and not jnp.issubdtype(images.dtype, jnp.floating):
            raise TypeError(f"Images must be floats or uint8, not {images.dtype}.")
        if images.ndim != 4 or images.shape[-1] not in (channels, 1 if is_bytes else channels):
            raise ValueError(
                f"Images must have shape (count, height, width, {channels}), not {images.shape}."
            )
        if not is_bytes:
            return images
        mean, std = (
            a if channels == 3 else np.full(channels, a.mean(), "f")
            for a in (_IMAGENET_MEAN, _IMAGENET_STD)
        )
        return (images.astype(jnp.float32) / 255 - mean[None, None, None]) / std[None, None, None]
