"""The two networks of a GAN for grey images of 28 by 28 pixels."""

import jax
import jax.numpy as jnp
from flax import nnx

SIDE = 28
_HIDDEN = 128
_LEAK = 0.2
_STYLES = 16  # Noise values that vary a convolutional generator's image smoothly.


class Generator(nnx.Module):
    """Turns noise into images.

    Args:
        convolutional: Double a small image twice. The place of the largest noise value picks a
            prototype, so that it need not blur one digit into the next, and the first 16 values
            vary it. Otherwise it is the fractional paper's network, with one hidden layer of 128.
        noise_size: The length of each row of noise.
        width: The channels at 14 by 14 pixels, if it is convolutional.
        rngs: For the first weights.
    """

    def __init__(
        self, *, convolutional: bool = False, noise_size: int = 100, width: int = 32, rngs: nnx.Rngs
    ):
        self.convolutional, self.noise_size = convolutional, noise_size
        if convolutional:
            inputs = min(_STYLES, noise_size) + noise_size
            self.first = nnx.Linear(inputs, (SIDE // 4) ** 2 * 2 * width, rngs=rngs)
            self.middle = nnx.Conv(2 * width, 4 * width, (3, 3), rngs=rngs)
            self.last = nnx.Conv(width, 4, (3, 3), rngs=rngs)
        else:
            self.first = nnx.Linear(noise_size, _HIDDEN, rngs=rngs)
            self.last = nnx.Linear(_HIDDEN, SIDE**2, rngs=rngs)  # type: ignore[assignment]

    def __call__(self, noise: jax.Array) -> jax.Array:
        """Pixels from 0 to 1, shaped `(count, 28, 28, 1)`, for rows of standard normal noise."""
        if not self.convolutional:
            return nnx.sigmoid(self.last(nnx.relu(self.first(noise)))).reshape(-1, SIDE, SIDE, 1)
        prototype = _STYLES**0.5 * nnx.one_hot(noise.argmax(axis=1), self.noise_size)
        x = self.first(jnp.hstack([noise[:, :_STYLES], prototype]))
        x = _activate(x.reshape(len(x), SIDE // 4, SIDE // 4, -1))
        return nnx.sigmoid(_double(self.last(_activate(_double(self.middle(x))))))

    def sample(self, key: jax.Array, count: int) -> jax.Array:
        """That many images."""
        return self(jax.random.normal(key, (count, self.noise_size)))


class Discriminator(nnx.Module):
    """Tells real images from generated ones.

    Args:
        convolutional: Halve the image twice. Otherwise it is the fractional paper's network, with
            one hidden layer of 128.
        width: The channels at 14 by 14 pixels, if it is convolutional.
        rngs: For the first weights.
    """

    def __init__(self, *, convolutional: bool = False, width: int = 32, rngs: nnx.Rngs):
        self.convolutional = convolutional
        if convolutional:
            self.first = nnx.Conv(1, width, (4, 4), 2, padding=1, rngs=rngs)
            self.middle = nnx.Conv(width, 2 * width, (4, 4), 2, padding=1, rngs=rngs)
            self.hidden = nnx.Linear((SIDE // 4) ** 2 * 2 * width, _HIDDEN, rngs=rngs)
        else:
            self.hidden = nnx.Linear(SIDE**2, _HIDDEN, rngs=rngs)
        self.last = nnx.Linear(_HIDDEN, 1, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        """For each image, with pixels from 0 to 1, the logit of its being real."""
        if not self.convolutional:
            return self.last(nnx.relu(self.hidden(images.reshape(len(images), -1))))[:, 0]
        x = nnx.leaky_relu(self.middle(nnx.leaky_relu(self.first(2 * images - 1), _LEAK)), _LEAK)
        return self.last(nnx.leaky_relu(self.hidden(x.reshape(len(x), -1)), _LEAK))[:, 0]


def _activate(x: jax.Array) -> jax.Array:
    """Then each pixel's channels are scaled to unit size, after Karras et al. (2018)."""
    x = nnx.leaky_relu(x, _LEAK)
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1e-6)


def _double(x: jax.Array) -> jax.Array:
    """Spreads four groups of channels over 2x2 pixels. XLA's transposed convolution is slower."""
    count, height, width, _ = x.shape
    blocks = x.reshape(count, height, width, 2, 2, -1)
    return blocks.swapaxes(2, 3).reshape(count, 2 * height, 2 * width, -1)
