"""Residuals and their Jacobian, reduced to what a fit needs: the triangle of their QR."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from fracax.solver.numerics import jacobians

Mode = Literal["forward", "reverse", "differences"]

MAX_NUMBERS = 2**28  # In a Jacobian.
MAX_PARAMETERS = 4096
# Reverse mode takes a pass for each residual. With many more than parameters, differences are
# far cheaper.
_MOST_PASSES, _MOST_PASSES_PER_PARAMETER = 256, 16


def check_size(count: int, dims: int) -> None:
    if dims > MAX_PARAMETERS or count * dims > MAX_NUMBERS:
        raise ValueError(
            f"{count:,} residuals of {dims:,} parameters pass the limit of {MAX_PARAMETERS:,} "
            f"parameters and {MAX_NUMBERS:,} numbers in the Jacobian. Use `hmc_pso` on the sum."
        )


def choose_mode(function: Callable, row: jax.Array, count: int) -> Mode:
    if jacobians.has_forward_mode(function, row):
        return "forward"
    is_cheap = count <= max(_MOST_PASSES, _MOST_PASSES_PER_PARAMETER * len(row))
    return "reverse" if is_cheap and jacobians.has_reverse_mode(function, row) else "differences"


def linearize(
    function: Callable, row: jax.Array, steps: jax.Array, mode: Mode
) -> tuple[jax.Array, jax.Array]:
    """The function's vector, and a row of its slopes for each coordinate that has a step."""
    if mode == "forward":
        axes = jnp.eye(len(row), dtype=row.dtype)
        vector, slopes = jax.vmap(lambda v: jax.jvp(function, (row,), (v,)), 0, (None, 0))(axes)
    elif mode == "reverse":
        columns, vector = jax.jacrev(lambda x: (function(x),) * 2, has_aux=True)(row)
        slopes = columns.T
    else:
        vectors = jax.vmap(function)(jnp.vstack([row, row[None] + jnp.diag(steps)]))
        vector, slopes = vectors[0], (vectors[1:] - vectors[:1]) / ((row + steps) - row)[:, None]
    return vector, jnp.where((steps != 0)[:, None], slopes, 0).astype(vector.dtype)


def reduce(residuals: jax.Array, slopes: jax.Array) -> jax.Array:
    """`[R, z]`, for which `|r + J p|^2` is `|z + R p|^2` plus a constant.

    It has the condition of `J`, where the normal equations would have its square.
    """
    dims, triangle = len(slopes), jnp.linalg.qr(jnp.vstack([slopes, residuals]).T, mode="r")
    return jnp.pad(triangle[:dims], [(0, max(0, dims - len(triangle))), (0, 0)])


def rounding_of_sum(value: jax.Array, triangle: jax.Array, x: jax.Array, count: int) -> jax.Array:
    """The sum's own, and that of residuals which are differences of much larger terms."""
    eps, terms = jnp.finfo(x.dtype).eps, jnp.linalg.norm(triangle[:, :-1] * x.astype(float)[None])
    noise = float(eps) * terms
    least = jnp.finfo(value.dtype).tiny
    return (
        2 * jnp.finfo(value.dtype).eps * value + noise * (jnp.sqrt(value / count) + noise) + least
    )
