"""The differential evolution of mutax."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mutax
import numpy as np
from jax.experimental import io_callback

from benchmarks.bbob.peers.common import origin, restarted
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import BOUND, TARGETS, Objective, Problem, Recorder

POPULATION = 15  # Its default, for each dimension.


@functools.cache
def _compiled(fun: Objective, dims: int, recorded: bool) -> tuple[Callable, list[Recorder]]:
    """mutax has no hook, so a callback keeps the score for the recorder last put in the list."""
    current: list[Recorder] = []

    @jax.jit
    def solve(key: jax.Array, params: Any, generations: int) -> Any:
        def evaluate(columns: jax.Array) -> jax.Array:
            values = jax.vmap(fun, in_axes=(1, None))(columns, params)
            if recorded:
                io_callback(lambda v: current[-1].record(np.asarray(v)), None, values, ordered=True)
            return values

        bounds = jnp.array([[-BOUND, BOUND]] * dims)
        return mutax.differential_evolution(
            evaluate,
            bounds,
            key=key,
            maxiter=generations,
            atol=TARGETS[-1] / 100,
            vectorized=True,
            updating="deferred",
            polish=False,
        )

    return solve, current


@restarted
def _solve(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    solve, current = _compiled(recorder.problem.fun, dims, recorded=True)
    current[:] = [recorder]
    generations = (recorder.problem.budget - recorder.evaluations) // (POPULATION * dims)
    solve(jax.random.key(rng.integers(2**30)), recorder.problem.params, generations)
    jax.effects_barrier()


def unrecorded(problem: Problem, evaluations: float) -> Any:
    """For timing: at most that many evaluations, with no callback and no restart."""
    solve, _ = _compiled(problem.fun, problem.dims, recorded=False)
    generations = int(evaluations) // (POPULATION * problem.dims)
    return solve(jax.random.key(problem.seed), problem.params, generations)


SOLVER = Solver("mutax", _solve, origin(__file__, "mutax"))
