"""A GAN's training step: the fractional paper's Algorithm 1."""

import dataclasses
from typing import Any, NamedTuple

from common.optimizers import FRACTIONAL
from common.sweep import Setting

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from fracax.models import Discriminator, Generator

SAMPLES = 1000
_AVERAGE_DECAY = 0.998
_LONGEST_SHIFT = 1


class Player(NamedTuple):
    network: Any
    optimizer_state: optax.OptState


class State(NamedTuple):
    generator: Player
    discriminator: Player
    average: Generator  # Of the recent generators, which circle around a better one.
    count: jax.Array  # type: ignore[assignment]


def discriminator_loss(discriminator: Discriminator, real: jax.Array, fake: jax.Array) -> jax.Array:
    """`-log D(x) - log(1 - D(G(z)))`."""
    on_real, on_fake = jnp.split(discriminator(jnp.concatenate([real, fake])), 2)
    return jnp.mean(nnx.softplus(-on_real) + nnx.softplus(on_fake))


@dataclasses.dataclass(frozen=True)
class Gan:
    """An `Experiment` on images as bytes."""

    optimizer: str
    basis: str
    batch_size: int
    discriminator_steps: int = 1
    minimax: bool = False
    convolutional: bool = False
    b1: float = 0.5  # Of the optimizers that are forms of Adam.

    def init(self, setting: Setting, key: jax.Array) -> State:
        rngs, optimizer = nnx.Rngs(key), self._optimizer(setting)
        generator = Generator(convolutional=self.convolutional, rngs=rngs)
        discriminator = Discriminator(convolutional=self.convolutional, rngs=rngs)
        first, second = (Player(each, optimizer.init(each)) for each in (generator, discriminator))
        return State(first, second, jax.tree.map(jnp.copy, generator), jnp.zeros([]))

    def step(
        self, state: State, setting: Setting, key: jax.Array, images: jax.Array
    ) -> tuple[State, jax.Array]:
        generator, discriminator, average, count = state
        keys = jax.random.split(key, (self.discriminator_steps + 1, 3))
        for real_key, fake_key, shift_key in keys[1:]:
            real = images[jax.random.randint(real_key, (self.batch_size,), 0, len(images))] / 255
            fake = generator.network.sample(fake_key, self.batch_size)
            loss, gradient = jax.value_and_grad(discriminator_loss)(
                discriminator.network, self._shift(real, shift_key), self._shift(fake, shift_key)
            )
            discriminator = self._update(discriminator, gradient, setting)

        def generator_loss(network: Generator) -> jax.Array:
            """Algorithm 1's `log(1 - D(G(z)))`, or `-log D(G(z))`, which does not saturate."""
            fake = self._shift(network.sample(keys[0, 1], self.batch_size), keys[0, 2])
            logits = discriminator.network(fake)
            return jnp.mean(-nnx.softplus(logits) if self.minimax else nnx.softplus(-logits))

        generator = self._update(generator, jax.grad(generator_loss)(generator.network), setting)
        weight = jnp.maximum(1 - _AVERAGE_DECAY, 10 / (10 + count)) if self.convolutional else 1
        average = optax.incremental_update(generator.network, average, weight)
        return State(generator, discriminator, average, count + 1), loss

    def evaluate(self, state: State, images: jax.Array) -> jax.Array:
        """Samples as bytes, like the data."""
        return jnp.round(255 * state.average.sample(jax.random.key(0), SAMPLES)).astype(jnp.uint8)

    def _shift(self, images: jax.Array, key: jax.Array) -> jax.Array:
        """Keeps a convolutional discriminator from learning a small set of images by heart."""
        if not self.convolutional:
            return images
        shift = jax.random.randint(key, (2,), -_LONGEST_SHIFT, _LONGEST_SHIFT + 1)
        return jnp.roll(images, shift, (1, 2))

    def _optimizer(self, setting: Setting) -> optax.GradientTransformation:
        options = {"b1": self.b1} if self.optimizer in ("fadam", "fadamw") else {}
        build = FRACTIONAL[self.optimizer]
        return build(setting.learning_rate, setting.nu, basis=self.basis, **options)

    def _update(self, player: Player, gradient: Any, setting: Setting) -> Player:
        network, state = player
        updates, state = self._optimizer(setting).update(gradient, state, network)
        return Player(optax.apply_updates(network, updates), state)
