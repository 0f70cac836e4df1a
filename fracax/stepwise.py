"""`hmc_pso` in parts: to evaluate points yourself, or to stop, save and continue a search.

Called from Python, `ask` and `tell` work in float64 and return NumPy arrays, whatever
`jax_enable_x64` says. They are also pure, and compose with `jit`, `scan` and `vmap`; there, and in
`run`, the search has JAX's precision.

Examples:
    >>> import jax, numpy as np
    >>> from fracax import stepwise
    >>> state = stepwise.init([-5, -5], [5, 5], key=jax.random.key(0), target=1e-6)
    >>> while not stepwise.done(state):
    ...     points = stepwise.ask(state)
    ...     values = [np.sum((x - 1) ** 2) for x in points]
    ...     state = stepwise.tell(state, points, values)
    >>> stepwise.result(state).message
    'The target was reached.'
"""

import copy
import dataclasses
import itertools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fracax.solver.numerics import random, sharding
from fracax.solver.numerics.batching import any_problem
from fracax.solver.numerics.derivatives import without_derivative
from fracax.solver.numerics.precision import enable_x64
from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem.arrays import Array
from fracax.solver.problem.checks import Checks
from fracax.solver.problem.evaluation import Outputs
from fracax.solver.search import racing, step, stopping, told
from fracax.solver.search.answer import conclude
from fracax.solver.search.checkpoint import files, restore
from fracax.solver.search.options import RunOptions, SearchOptions, parse, static_count, takes
from fracax.solver.search.portable import State, each_problem, in_python, to_numpy
from fracax.solver.search.result import Result
from fracax.solver.search.running import control
from fracax.solver.search.setup import configure, evaluations, region_of
from fracax.solver.search.singles import storage
from fracax.solver.search.singles.desk import Desk
from fracax.solver.search.state import Search, start, start_from_seed
from fracax.solver.search.status import is_running

__all__ = [
    "State",
    "ask",
    "ask_for",
    "done",
    "extend",
    "init",
    "load",
    "result",
    "run",
    "save",
    "tell",
]

_NO_DERIVATIVE = (
    "A stepwise search has no derivative. Use `hmc_pso`, which has, or apply "
    "`jax.lax.stop_gradient` to the result or to the search's inputs."
)


@takes(SearchOptions)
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
        num_constraints: How many inequality constraints each point has.
        num_equalities: How many equalities.
        **options: Those of `SearchOptions`.
    """
    (searching,) = parse("stepwise.init", options, SearchOptions)
    region, key = region_of(lower, upper, searching), random.check_key(key)
    counts = {
        "num_constraints": static_count("num_constraints", num_constraints, 0),
        "num_equalities": static_count("num_equalities", num_equalities, 0),
    }
    if is_traced((lower, upper, key, options)):
        search = start(configure(region, searching).with_method(**counts), key)
        return State.in_jax(search, region.widest)
    with in_python():
        search = to_numpy(start(configure(region, searching).with_method(**counts), key))
    try:
        with enable_x64(False):
            space = configure(region, searching).space
    except ValueError as error:
        return State(
            search, np.zeros((2, region.layout.dims), np.float32), region.widest, str(error)
        )
    return State(search, np.stack([space.lower, space.upper]), region.widest)


def ask(state: State) -> Any:
    """A batch of points, stacked on a leading axis. Asking again gives the same ones.

    After `ask_for` or a partial `tell`, these are the points that are out and the batch's rest.
    """
    if state.desk is not None:
        desk = _desk(state)
        desk.lend_batch()
        return _present(state, [ticket.point for ticket in desk.tickets])
    if state.asked is not None:
        return state.asked
    return _ask(state.for_jax()) if state.is_traced else state.call_in_python(_ask)


def ask_for(state: State, count: int) -> tuple[Any, State]:
    """Any number of new points, while earlier ones are still being evaluated. Only from Python.

    This is the search of `minimize`: a Gaussian process opens a short budget, and no point of a
    deterministic objective comes twice.

    Returns:
        The points, stacked on a leading axis, and the state that awaits them. There are fewer than
        `count`, or none, if the budget ends or the search needs more values first.
    """
    desk = _desk(state)
    lent = (desk.lend() for _ in range(static_count("count", count, 0)))
    points = list(itertools.takewhile(lambda point: point is not None, lent))
    return _present(state, points), state.with_desk(desk)


def tell(
    state: State, points: Any, values: Any, *, constraints: Any = None, equalities: Any = None
) -> State:
    """Reports the outcome of `ask` or `ask_for`, and returns the next state.

    Args:
        state: The state that was asked.
        points: From Python, any of the points that were asked, unchanged and in any order. When
            traced, the whole batch in order; only its shape is checked.
        values: One for each point. NaN, `None` or a masked entry marks an evaluation that failed.
        constraints: A row of `num_constraints` numbers for each point, feasible up to 0.
        equalities: A row of `num_equalities` numbers for each point.
    """
    is_awaited = state.desk is not None and state.desk.tickets
    if not state.is_traced and not is_awaited and done(state).all():
        raise ValueError(
            "The search has stopped. Check `done(state)`, then take `result(state)` or `extend` it."
        )
    method = state.held.setup.method
    if state.desk is not None or not told.is_whole_batch(ask(state), points):
        return _tell_some(state, points, values, constraints, equalities)
    outputs = told.outputs(method, method.batch_size, values, constraints, equalities)
    if state.is_traced or is_traced(outputs):
        search = state.for_jax()
        changing = without_derivative(
            lambda inputs: _tell(*inputs)[0], (search, outputs), _NO_DERIVATIVE
        )
        return state.replace(Search(search.setup, *changing))
    with in_python():
        search = state.for_jax()
        setup = jax.device_put(search.setup) if state.asked is None else search.setup
        changing, asked = _tell(search, outputs)
    return state.replace(Search(setup, *changing), to_numpy(asked))


@takes(RunOptions)
def run(state: State, fun: Callable[..., ArrayLike], **options: Any) -> State:
    """The compiled loop of `hmc_pso`, from this state until the search stops.

    After `max_seconds`, a `callback` or Ctrl-C the search is not `done`, and can be run again.

    Args:
        state: Any state of the search.
        fun: The objective, as for `hmc_pso`.
        **options: Those of `RunOptions`.
    """
    (running,) = parse("stepwise.run", options, RunOptions)
    search, method = state.for_jax(), state.search.setup.method
    if search.status.ndim:
        raise ValueError("This state holds several problems. Call `run` under `jax.vmap`.")
    if state.is_in_python and state.search.counters.nfev == 0:
        # The first points of `hmc_pso`, rather than those of float64 rounded.
        search = _start_again(search.setup, search.seed)
    _, (form, data, _) = control.trace(search.setup, {"fun": fun}, running)
    for name in ("num_constraints", "num_equalities"):
        if getattr(form, name) != getattr(method, name):
            raise ValueError(
                f"`init` was given `{name}={getattr(method, name)}`, but `run` has "
                f"{getattr(form, name)}."
            )

    def report(search: Search) -> dict[str, Any]:
        return {"result": conclude(search), "state": state.replace(search)}

    changing = without_derivative(
        lambda inputs: control.run(inputs[0], form, inputs[1], running, report)[1:],
        (search, data),
        _NO_DERIVATIVE,
    )
    return state.replace(
        Search(search.setup.with_method(gradient=method.gradient or running.gradient), *changing)
    )


def done(state: State) -> Array:
    """Whether the search has stopped."""
    status = state.held.status
    return ~is_running(status if state.asked is None else np.asarray(status))


def result(state: State) -> Result:
    """The best point so far. For a stochastic objective, `fun` is NaN until the search stops."""
    outcome = state.call(_result)
    return jax.tree.map(lambda array: array[()], outcome) if state.is_in_python else outcome


def extend(state: State, max_evals: ArrayLike) -> State:
    """Raises the budget, so that a stopped search goes on with all that it has learned.

    Args:
        state: Any state. A stalled search counts `stall_evals` anew; one at its target stays there.
        max_evals: The new budget, which includes what has been spent.
    """
    search, checks = state.search, Checks()
    setup = search.setup
    least = setup.method.batch_size * (1 + racing.SHORTEST * setup.method.stochastic)
    budget = evaluations(checks, "max_evals", max_evals, (search.counters.spent + least) * 1.0)
    extended = state.replace(state.call(_extend, budget, checks.valid))
    if state.desk is None:
        return extended
    desk = _desk(state)
    desk.extend(extended.search)
    return state.with_desk(desk)


def save(path: str | os.PathLike, state: State) -> None:
    """Writes a checkpoint. Any earlier one at `path` stays whole until this one is."""
    if state.is_traced:
        raise TypeError("`save` needs concrete arrays: call it outside `jit` and `vmap`.")
    desk = state.desk
    files.write(
        path, restore.contents(state.in_float64()) if desk is None else storage.contents(desk)
    )


def load(path: str | os.PathLike, like: State) -> State:
    """Reads a checkpoint, also one that Orbax wrote with fracax 0.1.

    Args:
        path: Where it was saved.
        like: The state from `init` for the same problem. Its `max_evals`, `target` and
            `stall_evals` apply, and its key does not.

    Raises:
        ValueError: The checkpoint is damaged, or from another problem.
    """
    stored, template = files.read(path), like.in_float64()
    if restore.is_linear_only(stored, template):
        like = like.without_logarithms()
        template = like.in_float64()
    if "desk" in stored.description:
        return like.with_desk(storage.reopen(template, stored, path))
    with in_python():
        return like.replace(to_numpy(restore.restore(template, stored, path)))


def _desk(state: State) -> Desk:
    """One that the caller may change."""
    if state.desk is not None:
        return copy.copy(state.desk)
    if state.is_traced or state.held.status.ndim:
        raise ValueError("Single points work on one problem, outside `jit`, `scan` and `vmap`.")
    return Desk(state.in_float64())


def _present(state: State, points: list) -> Any:
    space = state.held.setup.space
    rows = np.array([point[1] for point in points], space.dtype).reshape(-1, space.dims)
    return space.coordinates.layout.unflatten(rows)  # type: ignore[arg-type]


def _tell_some(state: State, points: Any, *outputs: Any) -> State:
    if state.is_traced or is_traced((points, outputs)):
        raise ValueError(f"{told.NOT_ASKED} When traced, tell the whole batch of `ask`.")
    desk, setup = _desk(state), state.held.setup
    rows = told.rows(setup.space.coordinates.layout, points)
    columns = told.outputs(setup.method, len(rows), *outputs)
    table = np.vstack([part for part in columns if part is not None]).T
    if any(desk.find(row) is None for row in rows):
        desk.lend_batch()  # As `ask` did.
    for row, own in zip(rows, table, strict=True):
        if (ticket := desk.find(row)) is None:
            raise ValueError(told.NOT_ASKED)
        desk.tell(ticket.point, own)
    return state.with_desk(desk)


@jax.jit
@each_problem
@sharding.automatic
def _ask(search: Search) -> Any:
    return search.setup.space.coordinates.present(search.pending.T)


@jax.jit
@sharding.automatic
def _tell(search: Search, outputs: Outputs) -> tuple[tuple, Any]:
    """Most of a call's time goes on passing arrays, so the unchanged setup is not returned."""
    changing = jax.lax.cond(
        any_problem(search.running), lambda: step.advance(search, outputs)[1:], lambda: search[1:]
    )
    return changing, _ask(Search(search.setup, *changing))


_result = jax.jit(each_problem(conclude))
_start_again = jax.jit(start_from_seed)


@jax.jit
def _extend(search: Search, max_evals: jax.Array, valid: jax.Array) -> Search:
    setup, counters = search.setup, search.counters
    setup = dataclasses.replace(
        setup, max_evals=jnp.full_like(setup.max_evals, max_evals), valid=setup.valid & valid
    )
    last = jnp.where(stopping.has_stalled(search), counters.spent, counters.last_improvement)
    search = search._replace(setup=setup, counters=counters._replace(last_improvement=last))
    return each_problem(stopping.reopen)(search)
