"""Evaluated points and their order: less violation first, then the lower value."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from fracax.solver.numerics.trees import select, take


class Scored(NamedTuple):
    """One point, or a batch along the last axis. No field is ever NaN."""

    point: jax.Array
    value: jax.Array
    violation: jax.Array | None  # None without constraints.


def unscored(point: jax.Array, constrained: bool) -> Scored:
    """Points that any finite evaluation beats."""
    worst = jnp.full(point.shape[1:], jnp.inf, float)
    return Scored(point, worst, worst if constrained else None)


def beats(a: Scored, b: Scored) -> jax.Array:
    if a.violation is None or b.violation is None:
        return a.value < b.value
    return jnp.where(a.violation == b.violation, a.value < b.value, a.violation < b.violation)


def keep_better(old: Scored, new: Scored) -> Scored:
    return select(beats(new, old), new, old)


def argbest(batch: Scored) -> jax.Array:
    if batch.violation is None:
        return jnp.argmin(batch.value)
    # Capped, so that the least violation wins even with an infinite value.
    capped = jnp.minimum(batch.value, jnp.finfo(batch.value.dtype).max)
    return jnp.argmin(jnp.where(batch.violation == batch.violation.min(), capped, jnp.inf))


def best_of(batch: Scored) -> Scored:
    return take(batch, argbest(batch))


def order(batch: Scored) -> jax.Array:
    """Indices from the best point to the worst."""
    keys = [batch.value] if batch.violation is None else [batch.violation, batch.value]
    return lax.sort([*keys, jnp.arange(len(batch.value))], num_keys=len(keys))[-1]
