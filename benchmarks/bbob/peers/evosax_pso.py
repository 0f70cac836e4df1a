"""evosax's swarm. Its restart controllers need a distribution, so this loop restarts on a stall."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from evosax.algorithms import PSO

from benchmarks.bbob.peers.common import INERTIA, PULL, START, SWARM_SIZE, origin
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import TARGETS, Objective, Problem, record_hits


@functools.cache
def _compiled(fun: Objective, dims: int, budget: int) -> Callable:
    swarm = PSO(SWARM_SIZE, jnp.zeros(dims))
    settings = swarm.default_params.replace(
        inertia_coeff=INERTIA, cognitive_coeff=PULL, social_coeff=PULL
    )
    patience = 120 + 30 * dims // SWARM_SIZE

    def start(key: jax.Array) -> Any:
        points = jax.random.uniform(key, (SWARM_SIZE, dims), minval=-START, maxval=START)
        return swarm.init(key, points, jnp.full(SWARM_SIZE, jnp.inf), settings)

    @jax.jit
    def solve(key: jax.Array, params: Any) -> jax.Array:
        def step(carry: tuple) -> tuple:
            key, state, hits, evaluations, stalled = carry
            key, ask_key, restart_key = jax.random.split(key, 3)
            points, state = swarm.ask(ask_key, state, settings)
            values = jax.vmap(fun, in_axes=(0, None))(points, params)
            stalled = jnp.where(values.min() < state.best_fitness * (1 - 1e-6), 0, stalled + 1)
            state, _ = swarm.tell(ask_key, points, values, state, settings)
            state = jax.lax.cond(stalled > patience, lambda: start(restart_key), lambda: state)
            hits = record_hits(hits, values.min(), evaluations + SWARM_SIZE)
            return key, state, hits, evaluations + SWARM_SIZE, stalled % (patience + 1)

        def unfinished(carry: tuple) -> jax.Array:
            return (carry[2][-1] == jnp.inf) & (carry[3] < budget)

        carry = (key, start(key), jnp.full(len(TARGETS), jnp.inf), 0, 0)
        return jax.lax.while_loop(unfinished, step, carry)[2]

    return solve


def _solve(problem: Problem) -> np.ndarray:
    solve = _compiled(problem.fun, problem.dims, problem.budget)
    return np.asarray(solve(jax.random.key(problem.seed), problem.params))


SOLVER = Solver("evosax PSO", _solve, origin(__file__, "evosax"))
