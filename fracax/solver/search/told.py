"""Checks what the user passes to `tell`."""

from typing import Any

import jax
import numpy as np

from fracax.solver.methods.method import Method
from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem.arrays import Array, as_arrays, check_real, namespace
from fracax.solver.problem.evaluation import Outputs
from fracax.solver.problem.layout import Layout

NOT_ASKED = (
    "`points` is not what `ask` or `ask_for` returned, or has been told already. Tell each state "
    "its own points, unchanged, and go on with the state that each call returns."
)


def is_whole_batch(asked: Any, points: Any) -> bool:
    if points is asked:
        return True
    try:
        return jax.tree.all(jax.tree.map(_is_same, asked, points))
    except (TypeError, ValueError):
        return False


def rows(layout: Layout, points: Any) -> np.ndarray:
    """Flattens points that are stacked on a leading axis."""
    try:
        points = as_arrays("points", np.array(points) if layout.treedef.num_nodes == 1 else points)
        return layout.flatten("points", points, (len(jax.tree.leaves(points)[0]),))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{NOT_ASKED} They must be stacked on a leading axis.") from error


def outputs(method: Method, count: int, values: Any, constraints: Any, equalities: Any) -> Outputs:
    return Outputs(
        _columns("values", values, count, 1)[0],
        _columns("constraints", constraints, count, method.num_constraints),
        _columns("equalities", equalities, count, method.num_equalities),
    )


@np.errstate(over="ignore")
def _is_same(asked: Array, told: Any) -> bool:
    if is_traced((asked, told)):
        return asked.shape == np.shape(told)
    # They may have been through JAX, which rounds them.
    told, asked = np.asarray(told, asked.dtype), np.asarray(asked)
    return np.array_equal(asked, told) or np.array_equal(asked.astype(np.float32), told)


def _columns(name: str, given: Any, count: int, width: int) -> Array:
    """Checks that there are `width` numbers for each of `count` points."""
    if (given is None) != (width == 0):
        raise ValueError(
            f"`tell` expects {width} `{name}` for each point. The numbers of constraints and "
            "equalities are set in `init`."
        )
    if given is None:
        return None
    rows = (
        given
        if type(given) is np.ndarray and given.dtype == float
        else as_arrays(name, given, np.nan)
    )
    try:
        table = namespace(rows).asarray(rows)
    except ValueError as error:
        raise ValueError(f"`{name}` must have rows of one length: {error}") from error
    check_real(name, table)
    if table.shape != (count, width) and (table.shape, width) != ((count,), 1):
        expected = (count,) if width == 1 else (count, width)
        raise ValueError(f"`{name}` has shape {table.shape}, but these points need {expected}.")
    return table.reshape(count, width).astype(float).T
