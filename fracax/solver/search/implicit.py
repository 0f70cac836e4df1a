"""Derivatives of a solution, by the implicit function theorem.

At an optimum the Lagrangian `L = f + multipliers . constraints` has no slope along the active walls
and constraints. That stays so as the problem's data change, which fixes how `x` moves. The
minimum itself changes as `L` does with `x` held still.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from fracax.solver.numerics import derivatives
from fracax.solver.numerics.jacobians import has_forward_mode, jacobian, second_derivatives
from fracax.solver.numerics.precision import full_matmul_precision
from fracax.solver.numerics.program import Data
from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem.bounds import Region
from fracax.solver.problem.tracing import Original
from fracax.solver.search import sensitivity
from fracax.solver.search.result import Result
from fracax.solver.search.setup import Setup

Answer = TypeVar("Answer", bound=Result)
MAX_DIMS = 4096


class Inputs(NamedTuple):
    """All that a solution may be differentiated in."""

    held: list  # What the user's functions read.
    walls: jax.Array  # The lower and the upper, in the user's units.
    starts: Any  # These move an unfinished search, and no optimum.


def differentiable(
    solve: Callable[[Setup, list[Data]], Answer],
    setup: Setup,
    data: list[Data],
    original: Original,
    region: Region,
) -> Answer:
    """`solve(setup, data)`, with derivatives of `x` and `fun`. Those of other floats are NaN."""
    if not is_traced((setup, data)):
        return solve(setup, data)
    setup, data = derivatives.constant((setup, data))
    inputs = Inputs(original.held, region.walls, (region.x0, region.population, region.scale))
    return _attach(original.function, solve(setup, data), inputs, setup)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach(function: Callable, result: Answer, inputs: Inputs, setup: Setup) -> Answer:
    return result


@functools.partial(_attach.defjvp, symbolic_zeros=True)
def _attach_jvp(function: Callable, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    # Through `_attach` again, so that this rule has derivatives too.
    result, (_, inputs, setup), changes = _attach(function, *primals), primals, tangents[1]
    layout = setup.space.coordinates.layout
    if layout.dims > MAX_DIMS:
        raise ValueError(f"A solution has derivatives in up to {MAX_DIMS:,} dimensions.")
    moving = [t for t in jax.tree.leaves(changes) if not isinstance(t, SymbolicZero)]

    def undefined(where: Any, like: jax.Array, zero: Any = None) -> Any:
        is_float = jnp.issubdtype(like.dtype, jnp.floating)
        return derivatives.nan_where(where, moving, like) if is_float else zero

    others = jax.tree.map(functools.partial(undefined, True), result, tangents[0])
    if setup.method.stochastic:
        return result, others
    x = layout.flatten("x", result.x).astype(setup.space.dtype)
    with full_matmul_precision():
        dx, dfun, has_dx, has_dfun = _changes(function, x, setup, inputs.held, changes)
    dx = jnp.where(result.success & has_dx, dx.astype(x.dtype), 0)
    dfun = jnp.where(result.success & has_dfun, dfun, 0)
    dx += undefined(~(result.success & has_dx), x)
    dfun += undefined(~(result.success & has_dfun), result.fun)
    return result, dataclasses.replace(others, x=layout.unflatten(dx), fun=dfun)


def _changes(
    function: Callable, x: jax.Array, setup: Setup, held: list, changes: Inputs
) -> tuple[jax.Array, ...]:
    """Of `x` and of the minimum, and whether each exists."""
    places = [i for i, t in enumerate(changes.held) if not isinstance(t, SymbolicZero)]

    def outputs(x: jax.Array, own: list) -> jax.Array:
        """The value and the constraints. `own` replaces the held arrays that change."""
        given = dict(zip(places, own, strict=True))
        arrays = [given.get(index, array) for index, array in enumerate(held)]
        return jnp.hstack(function(arrays, x, jnp.zeros(2, jnp.uint32)))

    own = [held[index] for index in places]

    def in_x(weights: jax.Array, x: jax.Array) -> jax.Array:
        return jacobian(lambda x: weights @ outputs(x, own), x)

    values, slopes = outputs(x, own), jacobian(lambda x: outputs(x, own), x).astype(float)
    is_exact = has_forward_mode(functools.partial(in_x, values), x)
    steps = None if is_exact else setup.space.differences(x, order=2)
    error = float(jnp.finfo(x.dtype).eps) ** (1 if is_exact else 2 / 3)

    def hessian(weights: jax.Array) -> jax.Array:
        return second_derivatives(functools.partial(in_x, weights), x, steps).astype(float)

    maps = sensitivity.analyse(setup, x, values, slopes, hessian, error)

    # As matrices, since the derivative of a loop could not be transposed for reverse mode.
    def in_data(x: jax.Array) -> list:
        return jacobian(lambda own: maps.weights @ outputs(x, own), own)

    def along(matrices: list, axis: int, size: int) -> jax.Array:
        total = jnp.zeros(size, float)
        for matrix, index in zip(matrices, places, strict=True):
            rows = jnp.moveaxis(matrix, axis, 0).reshape(size, -1)
            total += jnp.real(rows @ jnp.ravel(changes.held[index])).astype(float)
        return total

    of_outputs = jacobian(lambda own: outputs(x, own), own) if own else []
    of_slopes = second_derivatives(in_data, x, steps) if own else []
    are_finite = [
        jnp.all(jnp.array([jnp.isfinite(matrix).all() for matrix in matrices], bool))
        for matrices in (of_slopes, of_outputs)
    ]
    of_outputs, of_slopes = jax.tree.map(jnp.nan_to_num, (of_outputs, of_slopes))
    d_outputs, d_slopes = along(of_outputs, 0, len(slopes)), along(of_slopes, -1, len(x))
    walls = changes.walls
    d_walls = jnp.zeros(walls.shape, float) if isinstance(walls, SymbolicZero) else walls
    dx, dfun = maps.apply(d_slopes, d_outputs, d_walls)
    has_dfun = maps.is_stationary & are_finite[1]
    return dx, dfun, has_dfun & maps.is_regular & are_finite[0], has_dfun
