"""Evaluated points and their order: less violation first, then the lower value."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")

# Up to this many points, comparing all pairs is faster than sorting.
_MAX_PAIRWISE = 64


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


def select(condition: jax.Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def keep_better(old: Scored, new: Scored) -> Scored:
    return select(beats(new, old), new, old)


def take(batch: Tree, index: Any) -> Tree:
    """Indexes the last axis of every leaf, with a slice or an index that is in range."""
    if isinstance(index, jax.Array):
        return jax.tree.map(lambda x: jnp.take(x, index, axis=-1, mode="clip"), batch)
    return jax.tree.map(lambda x: x[..., index], batch)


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


def ranks(values: jax.Array) -> jax.Array:
    """Each value's place from the lowest, 0. Ties go by position."""
    if len(values) > _MAX_PAIRWISE:
        return jnp.argsort(jnp.argsort(values)).astype(jnp.int32)
    other, own = values[:, None], values[None, :]
    index = jnp.arange(len(values))
    ahead = jnp.where(index[:, None] < index[None, :], other <= own, other < own)
    return ahead.sum(axis=0, dtype=jnp.int32)


def finite_mean(values: jax.Array) -> jax.Array:
    """The mean of the finite values along the last axis, or 0 if there are none."""
    finite = jnp.isfinite(values)
    count = jnp.maximum(finite.sum(axis=-1), 1).astype(values.dtype)
    return jnp.where(finite, values, 0).sum(axis=-1) / count


def deviation(values: jax.Array) -> jax.Array:
    """Their mean distance from that mean. Unlike a variance, it squares nothing into overflow."""
    return finite_mean(jnp.abs(values - finite_mean(values)[..., None]))
