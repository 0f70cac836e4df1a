"""BFGS in product form: a factor `S` of the inverse Hessian `S @ S.T`.

The factor has the square root of the Hessian's condition, which float32 can hold.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.method import MAX_DENSE_DIMS
from fracax.solver.numerics.precision import matmul

_MEMORY = 48
_DAMPING = 0.1


class Dense(NamedTuple):
    matrix: jax.Array

    def apply(self, whitened: jax.Array) -> jax.Array:
        return matmul(self.matrix, whitened)

    def whiten(self, gradients: jax.Array) -> jax.Array:
        return matmul(gradients, self.matrix)

    def add(self, left: jax.Array, right: jax.Array, scale: jax.Array) -> "Dense":
        return Dense(scale * self.matrix + jnp.outer(left, right))


class LowRank(NamedTuple):
    """`diag(diagonal) + left.T @ right`. When its rows are full, it forgets them all."""

    diagonal: jax.Array
    left: jax.Array
    right: jax.Array

    def apply(self, whitened: jax.Array) -> jax.Array:
        return self.diagonal * whitened + matmul(matmul(self.right, whitened), self.left)

    def whiten(self, gradients: jax.Array) -> jax.Array:
        return gradients * self.diagonal + matmul(matmul(gradients, self.left.T), self.right)

    def add(self, left: jax.Array, right: jax.Array, scale: jax.Array) -> "LowRank":
        has_room = jnp.all(self.left[-1] == 0)
        rows = [
            jnp.where(has_room, jnp.concatenate([new[None], old[:-1]]), 0)
            for new, old in ((left, self.left), (right, scale * self.right))
        ]
        return LowRank(scale * self.diagonal, *rows)


Factor = Dense | LowRank


def from_curvatures(curvatures: jax.Array) -> Factor:
    """For a Hessian with this diagonal."""
    diagonal = jax.lax.rsqrt(curvatures)
    if len(diagonal) <= MAX_DENSE_DIMS:
        return Dense(jnp.diag(diagonal))
    rows = jnp.zeros((_MEMORY, len(diagonal)), diagonal.dtype)
    return LowRank(diagonal, rows, rows)


def update(
    factor: Factor, whitened: jax.Array, step: jax.Array, change: jax.Array, most_growth: float
) -> Factor:
    """Learns that the gradient made `change` over `step`, which was `factor.apply(whitened)`."""
    expected, found, change = jnp.sum(whitened**2), jnp.sum(step * change), factor.whiten(change)
    # Powell's damping: the curvature along a step falls to no less than this share.
    least = _DAMPING * expected
    weight = jnp.where(found < least, (expected - least) / (expected - found), 1)
    change, found = weight * change + (1 - weight) * whitened, jnp.maximum(found, least)
    # BFGS is slow to lengthen its steps, so one that was too short scales the whole factor.
    scale = jnp.clip(found / jnp.sum(change**2), 1, most_growth)
    right = whitened / jnp.sqrt(found) / jnp.sqrt(expected) - scale * change / found
    return factor.add(step, right, scale)
