"""From a finished search to a fit with error bars."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fracax.solver.fit import errors
from fracax.solver.fit.result import FitResult
from fracax.solver.numerics import sharding
from fracax.solver.numerics.program import MAX_COMPILED, Data
from fracax.solver.numerics.trees import select
from fracax.solver.problem.objective import Form, Objective
from fracax.solver.problem.residuals import rounding_of_sum
from fracax.solver.problem.space import Space
from fracax.solver.search.result import Result

JACOBIANS = 2  # What this costs.
_LUCK = 10.0  # In rounding errors: how far the lowest of many values may lie below the true one.


def finish(
    result: Result, space: Space, form: Form, data: list[Data], absolute_sigma: bool
) -> FitResult:
    return _compiled(form, jax.tree.structure((result, space)))(result, space, data, absolute_sigma)


@functools.lru_cache(MAX_COMPILED)
def _compiled(form: Form, structure: Any) -> Callable[..., FitResult]:
    @jax.jit
    @sharding.automatic
    def run(result: Result, space: Space, data: list[Data], absolute: bool) -> FitResult:
        layout = space.coordinates.layout
        if form.with_gradient is None:
            found = errors.unknown(space)
        else:
            x = layout.flatten("x", result.x).astype(space.dtype)
            x, value, found = _polish(Objective(form, data, space), form, space, x, absolute)
            result = _moved(result, layout.unflatten(x), value, form, space.dims)
        stderr, marks = map(layout.unflatten, (found.stderr, found.marks))
        return FitResult(**vars(result), stderr=stderr, marks=marks, cov=found.cov, dof=found.dof)

    return run


def _polish(
    objective: Objective, form: Form, space: Space, x: jax.Array, absolute: bool
) -> tuple[jax.Array, jax.Array, errors.Errors]:
    """Values fix a minimum to half of a float's digits. A last Gauss-Newton step adds the rest."""
    lower, upper = space.decoded_walls

    def visit(x: jax.Array, _: None) -> tuple[jax.Array, tuple]:
        # A search with invalid bounds has NaN for its answer, which the user's code must not see.
        outputs = objective.differentiate(jnp.where(jnp.isnan(x), space.middle, x))
        assert outputs.triangle is not None
        value = jnp.where(jnp.isnan(x).any(), jnp.nan, outputs.values[0])
        parts = errors.Decomposition.of(form, outputs, space.continuous)
        found = errors.estimate(
            form, space, x, outputs._replace(values=value[None]), parts, absolute
        )
        step = jnp.where(space.continuous, parts.gauss_newton_step(outputs), 0).astype(x.dtype)
        after = x + step
        is_safe = jnp.all((after >= lower) & (after <= upper))
        is_safe &= ~jnp.any(errors.is_at_wall(space, x) & space.continuous)
        is_safe &= not (form.num_constraints or form.num_equalities)
        rounding = rounding_of_sum(value, outputs.triangle, x, form.num_residuals)
        is_safe &= jnp.sum(outputs.triangle[:, -1] ** 2) <= 10 * _LUCK * rounding
        return jnp.where(is_safe, after, x), (x, value, found, rounding)

    *visits, roundings = jax.lax.scan(visit, x, length=JACOBIANS)[1]
    first, last = (jax.tree.map(lambda rows, i=i: rows[i], visits) for i in (0, 1))
    return select(last[1] <= first[1] + _LUCK * roundings[0], last, first)


def _moved(result: Result, x: Any, value: jax.Array, form: Form, dims: int) -> Result:
    value = jnp.where(jnp.isfinite(value), value, result.fun)
    if (optima := result.optima) is not None:
        rows = jax.tree.map(lambda rows, best: rows.at[0].set(best), optima.x, x)
        optima = optima._replace(x=rows, fun=optima.fun.at[0].set(value))
    nfev, njev = (JACOBIANS * calls for calls in form.cost_of_gradient(dims))
    counts: dict[str, Any] = {"nfev": result.nfev + nfev, "njev": result.njev + njev}
    return dataclasses.replace(result, x=x, fun=value, optima=optima, **counts)
