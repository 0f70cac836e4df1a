"""Summaries of a batch that stay in range at any scale."""

import jax
import jax.numpy as jnp

from fracax.solver.numerics.precision import matmul

# Up to this many values, comparing all pairs is faster than sorting.
_MAX_PAIRWISE = 64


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


def null_projector(normals: jax.Array, moves: jax.Array) -> jax.Array:
    """Onto the directions that are level for each row of `normals`, within the axes of `moves`."""
    axes, normals = jnp.diag(moves.astype(float)), jnp.where(moves[None], normals, 0)
    if not len(normals):
        return axes
    lengths = jax.lax.stop_gradient(jax.vmap(norm)(normals))
    normals /= jnp.where(lengths > 0, lengths, 1)[:, None]
    return axes - matmul(jnp.linalg.pinv(normals), normals)


def norm(vector: jax.Array) -> jax.Array:
    """The length, with no overflow or underflow in the squares."""
    largest = jnp.abs(vector).max()
    return jnp.where(largest > 0, largest * jnp.linalg.norm(vector / largest), 0)
