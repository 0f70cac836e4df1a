"""`hmc_pso` on a BBOB problem."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import fracax
from benchmarks.bbob.peers import short_budgets
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import BOUND, FUNCTIONS, TARGETS, Problem, Recorder, objective
from benchmarks.cache import OUR_RUNS, fingerprint, solver_sources
from fracax import stepwise
from fracax.solver.methods import scheduler

# About 1% apart. A target counts from the first snapshot after it was reached.
SNAPSHOTS = 1000
ORIGIN = fingerprint([__file__, *solver_sources(Path(fracax.__file__).parent)])


def solve(problem: Problem, fun: Callable, args: tuple, **options: Any) -> fracax.Result:
    box, key = np.full(problem.dims, BOUND), jax.random.key(problem.seed)
    options = {"max_evals": problem.budget, "target": TARGETS[-1], **options}
    return fracax.hmc_pso(fun, -box, box, key=key, args=args, **options)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _compiled(fun: Callable, dims: int, budget: int, key: jax.Array, params: Any) -> fracax.Result:
    box = np.full(dims, BOUND)
    return fracax.hmc_pso(
        fun, -box, box, key=key, args=(params,), max_evals=budget, target=TARGETS[-1]
    )


def compiled(problem: Problem) -> fracax.Result:
    """Wholly inside `jit`, as the JAX peers are."""
    key = jax.random.key(problem.seed)
    return _compiled(problem.fun, problem.dims, problem.budget, key, problem.params)


@jax.jit
def _any_function(x: jax.Array, index: int, params: Any) -> jax.Array:
    """Traces and compiles once for all 24 functions."""
    return jax.lax.switch(index, [objective(name, len(x)) for name in FUNCTIONS], x, params)


def hits(problem: Problem, x64: bool = True, **options: Any) -> np.ndarray:
    with jax.enable_x64(x64):
        args = (FUNCTIONS.index(problem.function), problem.params)
        past = solve(problem, _any_function, args, history=SNAPSHOTS, **options).history
    assert past is not None
    reached = np.asarray(past.fun)[:, None] <= TARGETS
    return np.where(reached, np.asarray(past.nfev)[:, None], np.inf).min(axis=0)


def hits_by_ask_and_tell(problem: Problem) -> np.ndarray:
    recorder, box = Recorder(problem), np.full(problem.dims, BOUND)
    state = stepwise.init(-box, box, key=jax.random.key(problem.seed))
    while not recorder.finished:
        points = stepwise.ask(state)
        state = stepwise.tell(state, points, recorder(points))
    return recorder.hits


def _short_hits(problem: Problem) -> np.ndarray:
    """No budget this short changes how the search begins."""
    return hits(problem, max_evals=short_budgets.EVALS_PER_DIMENSION * problem.dims)


def _last_target_by_gradient(problem: Problem) -> np.ndarray:
    """Exact, unlike a snapshot, but only for the last target."""
    result = solve(problem, problem.fun, (problem.params,), gradient=True)
    reached = result.status == fracax.Status.TARGET_REACHED
    return np.array([int(result.nfev + result.njev) if reached else np.inf])


@contextlib.contextmanager
def leaving_out(*names: str) -> Iterator[None]:
    """For solvers that have not been traced yet; a run ends by clearing JAX's caches."""
    with mock.patch.object(
        scheduler, "ROSTER", [p for p in scheduler.ROSTER if p.name not in names]
    ):
        yield


def _without(label: str, *names: str) -> Solver:
    return Solver(f"fracax without {label}", leaving_out(*names)(hits), ORIGIN, OUR_RUNS)


def _variant(name: str, **options: Any) -> Solver:
    return Solver(name, functools.partial(hits, **options), ORIGIN, OUR_RUNS)


DEFAULT = _variant("fracax")
VARIANTS = [
    DEFAULT,
    _variant("fracax with gradient", gradient=True),
    _variant("fracax as published", adapt=False),
]
ABLATION = [
    DEFAULT,
    _without("descents", "model", "differences"),
    _without("sweeps", "sweeps"),
    _without("the population", "population"),
    _variant("fracax CMA-ES alone", swarm=False),
    _variant("fracax swarm alone", hmc=False),
]
SHORT = Solver("fracax short", _short_hits, ORIGIN, OUR_RUNS)
FLOAT32 = _variant("fracax float32", x64=False)
ASK_AND_TELL = Solver("fracax ask and tell", hits_by_ask_and_tell, ORIGIN, OUR_RUNS)
LAST_TARGET_BY_GRADIENT = Solver("fracax last target", _last_target_by_gradient, ORIGIN, OUR_RUNS)
