"""A fully connected network, and a short training run of it that can be traced."""

import itertools

from common.losses import Loss

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import ArrayLike


class Mlp(nnx.Module):
    """`sizes` runs from the inputs to the outputs, with a ReLU between layers."""

    def __init__(self, *sizes: int, rngs: nnx.Rngs):
        self.layers = nnx.data(
            [
                nnx.Linear(fan_in, fan_out, rngs=rngs)
                for fan_in, fan_out in itertools.pairwise(sizes)
            ]
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        for index, layer in enumerate(self.layers):
            x = layer(nnx.relu(x) if index else x)
        return x


def fit(
    sizes: tuple[int, ...],
    optimizer: optax.GradientTransformation,
    loss: Loss,
    examples: tuple[ArrayLike, ArrayLike],
    key: jax.Array,
    steps: int,
    batch_size: int = 128,
) -> Mlp:
    """Trains a new network on random batches of inputs and targets."""
    inputs, targets = map(jnp.asarray, examples)

    def step(state: tuple, key: jax.Array) -> tuple[tuple, None]:
        (model, moments), (batch_key, loss_key) = state, jax.random.split(key)
        index = jax.random.randint(batch_key, (batch_size,), 0, len(inputs))
        gradient = jax.grad(lambda m: loss(m(inputs[index]), targets[index], loss_key))(model)
        updates, moments = optimizer.update(gradient, moments, model)
        return (optax.apply_updates(model, updates), moments), None

    keys = jax.random.split(key, steps + 1)
    model = Mlp(*sizes, rngs=nnx.Rngs(keys[0]))
    return jax.lax.scan(step, (model, optimizer.init(model)), keys[1:])[0][0]
