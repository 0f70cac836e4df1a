"""Losses of one example, and the ways of training on them that the examples compare."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

# `loss(outputs, targets, key)` is a mean over the batch, as from `fracax.swarm_loss`.
Loss = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def cross_entropy(logits: jax.Array, label: jax.Array) -> jax.Array:
    return jax.nn.logsumexp(logits) - jnp.sum(logits * jax.nn.one_hot(label, len(logits)))


def zero_one(logits: jax.Array, label: jax.Array) -> jax.Array:
    return (logits.argmax() != label).astype(logits.dtype)


def squared_error(output: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.sum((output - target) ** 2)


def control(logits: jax.Array, label: jax.Array) -> jax.Array:
    """Squared error to the point where the paper starts its swarm: 1 on the label, -4 elsewhere."""
    return squared_error(logits, 5 * jax.nn.one_hot(label, len(logits)) - 4)


def autodiff(loss_fn: Callable[[jax.Array, jax.Array], jax.Array]) -> Loss:
    return lambda outputs, targets, key: jax.vmap(loss_fn)(outputs, targets).mean()
