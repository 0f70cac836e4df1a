"""The shape of the search distribution: a factor `A` of its covariance `A @ A.T`.

Each kind updates itself by a matrix product, as in MA-ES, at multiples of CMA-ES's usual rates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.method import MAX_DENSE_DIMS
from fracax.solver.numerics.precision import matmul

_RANK_ONE_GAIN = 1.1
_RANK_MU_GAIN = 1.6
_DIAGONAL_GAIN, _LONE_DIAGONAL_GAIN = 0.5, 2.5
# Mirrored pairs cancel the slope, which leaves a cleaner signal for the diagonal.
_MIRRORED_GAIN = 2.0
_MAX_RATE = 0.8


class Dense(NamedTuple):
    factor: jax.Array

    def apply(self, columns: jax.Array) -> jax.Array:
        return matmul(self.factor, columns)

    def deviations(self) -> jax.Array:
        """The standard deviation of each coordinate."""
        return jnp.linalg.norm(self.factor, axis=1)

    def outer(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """As much of `left @ right.T` as this metric learns from."""
        return matmul(left, right.T)

    def update(
        self, path: jax.Array, rank_mu: jax.Array, mu: jax.Array, mirrored: jax.Array
    ) -> "Dense":
        """`path` and `rank_mu` are whitened; `mu` is the number of points in effect selected."""
        dims = len(path)
        is_diagonal = jnp.eye(dims, dtype=bool)
        rate = _RANK_MU_GAIN * 2 / ((dims + 2) ** 2 + mu)
        # The diagonal has fewer entries to learn than the matrix, so it learns faster.
        boost = _DIAGONAL_GAIN * jnp.where(mirrored, _MIRRORED_GAIN, 1)
        rates = jnp.where(is_diagonal, jnp.maximum(rate, boost * _diagonal_rate(dims, mu)), rate)
        rank_one = self.outer(path[:, None], path[:, None]) - is_diagonal.astype(path.dtype)
        change = _RANK_ONE_GAIN * 2 / ((dims + 1.3) ** 2 + mu) * rank_one
        change += jnp.minimum(_MAX_RATE, _evidence(mu) * rates) * rank_mu
        return Dense(self.factor + self.apply(change / 2))


class Diagonal(NamedTuple):
    factor: jax.Array

    def apply(self, columns: jax.Array) -> jax.Array:
        return self.factor[:, None] * columns

    def deviations(self) -> jax.Array:
        return jnp.abs(self.factor)

    def outer(self, left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.sum(left * right, axis=1)

    def update(
        self, path: jax.Array, rank_mu: jax.Array, mu: jax.Array, mirrored: jax.Array
    ) -> "Diagonal":
        rate = _diagonal_rate(len(path), mu)
        boost = _LONE_DIAGONAL_GAIN * jnp.where(mirrored, _MIRRORED_GAIN, 1)
        change = _RANK_ONE_GAIN * rate / 2 * (path**2 - 1)
        change += jnp.minimum(_MAX_RATE, boost * _evidence(mu) * rate) * rank_mu
        return Diagonal(self.factor + self.factor * change / 2)


Metric = Dense | Diagonal


def identity(dims: int, dtype: jnp.dtype) -> Metric:
    if dims <= MAX_DENSE_DIMS:
        return Dense(jnp.eye(dims, dtype=dtype))
    return Diagonal(jnp.ones(dims, dtype))


def _diagonal_rate(dims: int, mu: jax.Array) -> jax.Array:
    return 1 / (4 * (dims + 1) ** 0.75 + mu / 2)


def _evidence(mu: jax.Array) -> jax.Array:
    return mu - 1.75 + 1 / mu
