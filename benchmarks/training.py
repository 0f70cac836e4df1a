"""A training run that compiles once for all rates, lengths, seeds and data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

Examples = tuple[Any, Any]


def trainer(loss: Callable, batch_size: int) -> Callable:
    """Adam on random batches, at a rate that decays to zero. The targets may be a pytree."""

    @jax.jit
    def train(model: Any, rate: float, steps: int, examples: Examples, key: jax.Array) -> Any:
        optimizer = optax.adam(lambda count: rate * jnp.cos(jnp.pi / 2 * count / steps) ** 2)

        def step(count: jax.Array, state: tuple) -> tuple:
            model, moments = state
            batch_key, loss_key = jax.random.split(jax.random.fold_in(key, count))
            index = jax.random.randint(batch_key, (batch_size,), 0, len(examples[0]))
            inputs, targets = jax.tree.map(lambda leaf: leaf[index], examples)
            gradient = jax.grad(lambda model: loss(model(inputs), targets, loss_key))(model)
            updates, moments = optimizer.update(gradient, moments)
            return optax.apply_updates(model, updates), moments

        return jax.lax.fori_loop(0, steps, step, (model, optimizer.init(model)))[0]

    return train
