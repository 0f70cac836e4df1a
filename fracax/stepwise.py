"""`hmc_pso` one batch at a time, for objectives that JAX cannot trace.

The functions are pure and compose with `jit` and `vmap`. The state is a pytree of arrays: to
restore a checkpoint, give Orbax the state from the same `init` call as its template. Told the same
values, they return the same result as `hmc_pso`.

Examples:
    >>> import jax, numpy as np
    >>> from fracax import stepwise
    >>> state = stepwise.init([-5, -5], [5, 5], key=jax.random.key(0), target=1e-6)
    >>> while not stepwise.done(state):
    ...     points = stepwise.ask(state)
    ...     values = [np.sum((x - 1) ** 2) for x in np.asarray(points)]
    ...     state = stepwise.tell(state, points, values)
    >>> stepwise.result(state).message
    'The target was reached.'
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from fracax.swarm import step
from fracax.swarm.batching import any_problem
from fracax.swarm.layout import as_arrays, namespace
from fracax.swarm.objective import as_inequalities, check_real
from fracax.swarm.options import configure, static_count
from fracax.swarm.random import check_key
from fracax.swarm.result import Result

__all__ = ["State", "ask", "done", "init", "result", "tell"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """A search between two batches. Its fields are not part of the API."""

    solver: step.State
    # Computed along with the step, so that `ask` and `done` dispatch nothing.
    asked: Any
    stopped: jax.Array
    num_constraints: int = dataclasses.field(metadata={"static": True})
    num_equalities: int = dataclasses.field(metadata={"static": True})


def init(
    lower: Any = None,
    upper: Any = None,
    *,
    key: jax.Array,
    num_constraints: int = 0,
    num_equalities: int = 0,
    **options: Any,
) -> State:
    """Starts a search.

    Args:
        lower: As for `hmc_pso`.
        upper: As for `hmc_pso`.
        key: A JAX random key.
        num_constraints: How many inequality constraints `tell` will get for each point.
        num_equalities: How many equalities.
        **options: Those of `hmc_pso`, but for the ones about calling the objective: `args`,
            `constraints`, `equalities`, `gradient`, `chunk_size`, `mesh` and `progress`.
    """
    return _init(
        configure(lower, upper, **options),
        check_key(key),
        static_count("num_constraints", num_constraints, 0),
        static_count("num_equalities", num_equalities, 0),
    )


def ask(state: State) -> Any:
    """The points to evaluate, stacked on a leading axis. Asking again gives the same ones."""
    return state.asked


def tell(
    state: State, points: Any, values: Any, *, constraints: Any = None, equalities: Any = None
) -> State:
    """Reports the outcome of `ask(state)` and returns the next state.

    Args:
        state: The state that was asked.
        points: What `ask` returned, unchanged and in order. Only shapes are checked when traced.
        values: One for each point. NaN or `None` marks an evaluation that failed.
        constraints: A row of `num_constraints` numbers for each point, feasible up to 0.
        equalities: A row of `num_equalities` numbers for each point.
    """
    if _is_concrete(state.stopped) and np.asarray(state.stopped).all():
        raise ValueError("The search has stopped. Check `done(state)`, then take `result(state)`.")
    _check_points(state, points)
    count = state.solver.setup.method.batch_size
    values = _table("values", values, count, 1)[:, 0]
    constraints = _table("constraints", constraints, count, state.num_constraints)
    equalities = _table("equalities", equalities, count, state.num_equalities)
    changed, asked, stopped = _tell(state.solver, values, constraints, equalities)
    solver = step.State(state.solver.setup, *changed)
    return State(solver, asked, stopped, state.num_constraints, state.num_equalities)


def done(state: State) -> jax.Array:
    """Whether the search has stopped."""
    return state.stopped


@jax.jit
def result(state: State) -> Result:
    """The best point so far. For a stochastic objective, `fun` is NaN until the search stops."""
    return step.conclude(state.solver)


def _outlook(solver: step.State) -> tuple[Any, jax.Array]:
    """What `ask` and `done` return."""
    return solver.setup.space.present(step.pending(solver).T), ~solver.tally.running


@functools.partial(jax.jit, static_argnums=(2, 3))
def _init(setup: Any, key: jax.Array, num_constraints: int, num_equalities: int) -> State:
    solver = step.start(setup, key, num_constraints + 2 * num_equalities)
    return State(solver, *_outlook(solver), num_constraints, num_equalities)


@jax.jit
def _tell(solver: step.State, values: jax.Array, constraints: Any, equalities: Any) -> tuple:
    """Most of a call's time goes on passing arrays, so the unchanged setup is not returned."""
    setup = solver.setup
    constraints, equalities = jax.tree.map(lambda rows: rows.T, (constraints, equalities))
    inequalities = as_inequalities(constraints, equalities, setup.equality_tol)

    def advance(_: jax.Array, changing: tuple) -> tuple:
        return step.advance(step.State(setup, *changing), values, inequalities)[1:]

    # XLA rounds a loop's body a little differently from straight code, so this is a loop too, of
    # one iteration while any problem runs.
    iterations = any_problem(solver.tally.running).astype(int)
    changed = jax.lax.fori_loop(0, iterations, advance, solver[1:])
    return changed, *_outlook(step.State(setup, *changed))


def _is_concrete(array: Any) -> bool:
    return namespace(array) is np


def _check_points(state: State, points: Any) -> None:
    if points is state.asked:
        return
    try:
        same = jax.tree.map(_is_same, state.asked, points)
    except (TypeError, ValueError):
        same = False
    if not jax.tree.all(same):
        raise ValueError(
            "`points` is not what `ask(state)` returned. Tell each state its own points, unchanged "
            "and in order, and go on with the state that `tell` returns."
        )


def _is_same(asked: jax.Array, told: Any) -> bool:
    if _is_concrete(asked) and _is_concrete(told):
        return np.array_equal(asked, np.asarray(told, asked.dtype))
    return asked.shape == np.shape(told)


def _table(name: str, given: Any, count: int, width: int) -> Any:
    """Checks that there are `width` numbers for each of `count` points."""
    if (given is None) != (width == 0):
        raise ValueError(
            f"`tell` expects {width} `{name}` for each point. The numbers of constraints and "
            "equalities are set in `init`."
        )
    if given is None:
        return None
    xp = namespace(*jax.tree.leaves(given))
    try:
        table = xp.asarray(given)
    except ValueError as error:
        raise ValueError(f"`{name}` must have rows of one length: {error}") from error
    check_real(name, table)
    table = as_arrays(name, table, np.nan)
    if table.shape != (count, width) and (table.shape, width) != ((count,), 1):
        expected = (count,) if width == 1 else (count, width)
        raise ValueError(f"`{name}` has shape {table.shape}, but this batch needs {expected}.")
    return table.reshape(count, width).astype(float)
