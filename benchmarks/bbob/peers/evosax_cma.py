"""evosax's CMA-ES under its IPOP controller, with one compiled loop for each population size."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from evosax.algorithms import CMA_ES
from evosax.core import restart

from benchmarks.bbob.peers.common import START, STEP_SIZE, origin
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import TARGETS, Objective, Problem, record_hits

SETTINGS = restart.IPOPRestartParams()
CMA_COND_PERIOD = 10


def _occasional_cma_cond(points: jax.Array, values: jax.Array, state: Any, *rest: Any) -> jax.Array:
    """Its eigendecomposition would be a second one in every generation."""
    due = state.generation_counter % CMA_COND_PERIOD == 0
    return jax.lax.cond(due, lambda: restart.cma_cond(points, values, state, *rest), lambda: False)


# The first alone is the default. Each of the others raises its score.
CRITERIA = (restart.spread_cond, _occasional_cma_cond, restart.fitness_std_cond)


@functools.cache
def _until_restart(fun: Objective, dims: int, budget: int, size: int) -> Callable:
    factory = functools.partial(CMA_ES, solution=jnp.zeros(dims))
    search, controller = factory(size), restart.IPOPRestart(factory, size, CRITERIA, SETTINGS)
    restart_state = controller.init(search)

    @jax.jit
    def run(key: jax.Array, hits: jax.Array, evaluations: jax.Array, params: Any) -> tuple:
        def step(carry: tuple) -> tuple:
            key, hits, evaluations, state, _ = carry
            key, ask_key = jax.random.split(key)
            points, state = search.ask(ask_key, state, settings)
            values = jax.vmap(fun, in_axes=(0, None))(points, params)
            state, _ = search.tell(ask_key, points, values, state, settings)
            stop = controller.should_restart(points, values, state, settings, restart_state)
            hits = record_hits(hits, state.best_fitness, evaluations + size)
            return key, hits, evaluations + size, state, stop

        def unfinished(carry: tuple) -> jax.Array:
            _, hits, evaluations, _, stop = carry
            return (hits[-1] == jnp.inf) & (evaluations < budget) & ~stop

        settings = search.default_params.replace(std_init=jnp.asarray(STEP_SIZE))
        key, start_key = jax.random.split(key)
        mean = jax.random.uniform(start_key, (dims,), minval=-START, maxval=START)
        carry = (key, hits, evaluations, search.init(start_key, mean, settings), False)
        return jax.lax.while_loop(unfinished, step, carry)[:3]

    return run


def _solve(problem: Problem) -> np.ndarray:
    """Grows the population itself: `IPOPRestart.restart` would do that outside `jit`, slowly."""
    key, hits, spent = jax.random.key(problem.seed), np.full(len(TARGETS), np.inf), np.array(0)
    size = 4 + int(3 * np.log(problem.dims))
    while hits[-1] == np.inf and spent < problem.budget:
        run = _until_restart(problem.fun, problem.dims, problem.budget, size)
        key, *score = run(key, hits, spent, problem.params)
        hits, spent = jax.device_get(score)
        size *= SETTINGS.population_size_multiplier
    return hits


SOLVER = Solver("evosax CMA-ES IPOP", _solve, origin(__file__, "evosax"))
