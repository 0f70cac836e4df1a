"""The fractional paper's GAN and its training step (Algorithm 1)."""

import dataclasses
from typing import Any, NamedTuple

from common.optimizers import FRACTIONAL
from common.sweep import Setting

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from models.mlp import Mlp

NOISE, HIDDEN, SIDE = 100, 128, 28
SAMPLES = 500


class Player(NamedTuple):
    weights: Any
    optimizer_state: optax.OptState


def _networks(rngs: nnx.Rngs) -> tuple[Mlp, Mlp]:
    return Mlp(NOISE, HIDDEN, SIDE**2, rngs=rngs), Mlp(SIDE**2, HIDDEN, 1, rngs=rngs)


_GENERATOR, _DISCRIMINATOR = map(nnx.graphdef, nnx.eval_shape(lambda: _networks(nnx.Rngs(0))))


def generate(weights: Any, key: jax.Array, count: int) -> jax.Array:
    """Rows of pixels from 0 to 1."""
    return nnx.sigmoid(nnx.merge(_GENERATOR, weights)(jax.random.normal(key, (count, NOISE))))


def discriminator_loss(weights: Any, real: jax.Array, fake: jax.Array) -> jax.Array:
    """`-log D(x) - log(1 - D(G(z)))`."""
    on_real, on_fake = jnp.split(nnx.merge(_DISCRIMINATOR, weights)(jnp.vstack([real, fake])), 2)
    return jnp.mean(nnx.softplus(-on_real) + nnx.softplus(on_fake))


def generator_loss(
    weights: Any, discriminator: Any, key: jax.Array, count: int, minimax: bool
) -> jax.Array:
    """Algorithm 1's `log(1 - D(G(z)))`, or the usual `-log D(G(z))`, which does not saturate."""
    logits = nnx.merge(_DISCRIMINATOR, discriminator)(generate(weights, key, count))
    return jnp.mean(-nnx.softplus(logits) if minimax else nnx.softplus(-logits))


@dataclasses.dataclass(frozen=True)
class Gan:
    """An `Experiment` on images as bytes. Its state is the generator, then the discriminator."""

    optimizer: str
    basis: str
    batch_size: int
    discriminator_steps: int
    minimax: bool

    def init(self, setting: Setting, key: jax.Array) -> tuple[Player, ...]:
        weights = map(nnx.state, _networks(nnx.Rngs(key)))
        return tuple(Player(each, self._optimizer(setting).init(each)) for each in weights)

    def step(
        self, state: tuple[Player, Player], setting: Setting, key: jax.Array, images: jax.Array
    ) -> tuple[tuple[Player, Player], jax.Array]:
        generator, discriminator = state
        keys = jax.random.split(key, (self.discriminator_steps + 1, 2))
        for real_key, fake_key in keys[1:]:
            real = images[jax.random.randint(real_key, (self.batch_size,), 0, len(images))]
            fake = generate(generator.weights, fake_key, self.batch_size)
            loss, gradient = jax.value_and_grad(discriminator_loss)(
                discriminator.weights, real.reshape(fake.shape) / 255, fake
            )
            discriminator = self._update(discriminator, gradient, setting)
        gradient = jax.grad(generator_loss)(
            generator.weights, discriminator.weights, keys[0, 0], self.batch_size, self.minimax
        )
        return (self._update(generator, gradient, setting), discriminator), loss

    def evaluate(self, state: tuple[Player, Player], images: jax.Array) -> jax.Array:
        """Samples as bytes, like the data."""
        pixels = jnp.round(255 * generate(state[0].weights, jax.random.key(0), SAMPLES))
        return pixels.astype(jnp.uint8).reshape(SAMPLES, SIDE, SIDE, 1)

    def _optimizer(self, setting: Setting) -> optax.GradientTransformation:
        return FRACTIONAL[self.optimizer](setting.learning_rate, setting.nu, basis=self.basis)

    def _update(self, player: Player, gradient: Any, setting: Setting) -> Player:
        weights, state = player
        updates, state = self._optimizer(setting).update(gradient, state, weights)
        return Player(optax.apply_updates(weights, updates), state)
