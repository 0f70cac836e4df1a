"""Fits a quadratic by weighted least squares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.methods.method import Method
from fracax.solver.numerics.precision import matmul

_MOST_BATCHES, _MOST_DIMS = 4, 24
# A point's error is taken to grow with its height above the best and with its distance.
_LEAST_HEIGHT, _HEIGHT_POWER = 4.0, 0.97
_LEAST_DISTANCE, _DISTANCE_POWER = 0.83, 0.7
# It settles what too few points leave open, in favour of a slope and then of a round bowl.
_RIDGE = 1.3e-7


class Model(NamedTuple):
    gradient: jax.Array
    hessian: jax.Array
    misfit: jax.Array  # The share of the heights' weighted variance that it leaves unexplained.


def coefficients(dims: int) -> int:
    return (dims + 1) * (dims + 2) // 2


def is_affordable(method: Method) -> bool:
    """Whether a few batches determine a quadratic, at a cost that stays small."""
    fits = coefficients(method.dims) <= _MOST_BATCHES * method.batch_size
    return fits and method.dims <= _MOST_DIMS and not method.constrained


def fit(points: jax.Array, heights: jax.Array, weights: jax.Array) -> Model:
    """`points` are columns around the origin. Those with no finite height are left out."""
    dims, dtype, squares = len(points), points.dtype, jnp.sum(points**2, axis=0)
    weights /= (_LEAST_HEIGHT + heights) ** _HEIGHT_POWER
    weights /= (_LEAST_DISTANCE + squares) ** _DISTANCE_POWER
    rows, columns = np.triu_indices(dims)
    terms = [jnp.ones_like(squares)[None], points, squares[None], points[rows] * points[columns]]
    table = jnp.concatenate([*terms, heights[None]]) * weights[None]
    table = jnp.where((weights > 0)[None], table, 0)
    products = matmul(table, table.T)
    normal = products[:-1, :-1]

    ridge = _RIDGE * np.r_[np.full(dims + 1, 1e-3), 0.1, np.ones(len(rows))].astype(dtype)
    # Rounding must not make the matrix indefinite, and it adds up over the coefficients.
    ridge = ridge * normal[0, 0] + len(normal) / 2 * jnp.finfo(dtype).eps * jnp.diag(normal)
    lower = jax.lax.linalg.cholesky(normal + jnp.diag(ridge), symmetrize_input=False)
    fitted = jax.scipy.linalg.cho_solve((lower, True), products[:-1, -1])

    index = np.zeros((dims, dims), np.int32)
    index[rows, columns] = index[columns, rows] = dims + 2 + np.arange(len(rows))
    hessian = fitted[index]
    hessian += jnp.where(np.eye(dims, dtype=bool), hessian + 2 * fitted[dims + 1], 0)
    unexplained = products[-1, -1] - jnp.sum(fitted * products[:-1, -1])
    variance = products[-1, -1] - products[0, -1] ** 2 / products[0, 0]
    return Model(fitted[1 : dims + 1], hessian, jnp.where(variance > 0, unexplained / variance, 0))
