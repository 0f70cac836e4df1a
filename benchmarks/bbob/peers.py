"""Other solvers on a BBOB problem. Each restarts until it has solved it or spent the budget.

All of them evaluate a whole generation in one compiled call, their fastest way.
"""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from typing import Any

import cma
import evosax.algorithms
import jax
import jax.numpy as jnp
import mutax
import numpy as np
import scipy.optimize
from jax.experimental import io_callback

from benchmarks.bbob.suite import (
    BOUND,
    TARGETS,
    Finished,
    Objective,
    Problem,
    Recorder,
    record_hits,
)

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    import pyswarms  # Importing it writes a log file.

SWARM_SIZE = 40
MUTAX_POPULATION = 15  # Its default, for each dimension.
# Clerc's constriction coefficients, the usual choice for a swarm.
INERTIA, PULL = 0.7298, 1.49618


def _restarted(run: Callable[..., None]) -> Callable[..., np.ndarray]:
    def solve(problem: Problem, **options: Any) -> np.ndarray:
        recorder, rng = Recorder(problem), np.random.default_rng(problem.seed)
        with contextlib.suppress(Finished):
            while not recorder.finished:
                run(recorder, problem.dims, rng, **options)
        return recorder.hits

    return solve


@_restarted
def pycma(recorder: Recorder, dims: int, rng: np.random.Generator, bipop: bool) -> None:
    cma.fmin2(
        None,
        lambda: rng.uniform(-4, 4, dims),
        2.0,
        {"bounds": [-BOUND, BOUND], "verbose": -9, "seed": int(rng.integers(1, 2**30))},
        parallel_objective=lambda points: recorder(points).tolist(),
        restarts=9,
        bipop=bipop,
    )


@_restarted
def scipy_de(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    scipy.optimize.differential_evolution(
        lambda columns: recorder(columns.T),
        [(-BOUND, BOUND)] * dims,
        rng=rng,
        vectorized=True,
        updating="deferred",
        polish=False,
        callback=lambda intermediate_result: recorder.finished,
    )


@_restarted
def pyswarms_pso(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    np.random.seed(rng.integers(2**30))  # noqa: NPY002 - pyswarms has no other seed.
    box = np.full(dims, BOUND)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        swarm = pyswarms.single.GlobalBestPSO(
            SWARM_SIZE,
            dims,
            {"c1": PULL, "c2": PULL, "w": INERTIA},
            bounds=(-box, box),
            ftol=1e-9,
            ftol_iter=100,
        )
        swarm.optimize(recorder, iters=recorder.problem.budget // SWARM_SIZE, verbose=False)


@functools.cache
def _mutax_solver(fun: Objective, dims: int, recorded: bool) -> tuple[Callable, list[Recorder]]:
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


@_restarted
def mutax_de(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    solve, current = _mutax_solver(recorder.problem.fun, dims, recorded=True)
    current[:] = [recorder]
    generations = (recorder.problem.budget - recorder.evaluations) // (MUTAX_POPULATION * dims)
    solve(jax.random.key(rng.integers(2**30)), recorder.problem.params, generations)
    jax.effects_barrier()


def mutax_unrecorded(problem: Problem, evaluations: float) -> Any:
    """For timing: at most that many evaluations, with no callback and no restart."""
    solve, _ = _mutax_solver(problem.fun, problem.dims, recorded=False)
    generations = int(evaluations) // (MUTAX_POPULATION * problem.dims)
    return solve(jax.random.key(problem.seed), problem.params, generations)


@functools.cache
def _evosax_solver(name: str, fun: Objective, dims: int, budget: int) -> Callable:
    """evosax has no restarts, so this loop adds them: after a long run of no real progress."""
    size = SWARM_SIZE if name == "PSO" else 4 + int(3 * np.log(dims))
    algorithm = getattr(evosax.algorithms, name)(size, jnp.zeros(dims))
    changes: dict[str, Any] = {"std_init": jnp.asarray(2.0)}
    if name == "PSO":
        changes = {"inertia_coeff": INERTIA, "cognitive_coeff": PULL, "social_coeff": PULL}
    settings = algorithm.default_params.replace(**changes)
    patience = 120 + 30 * dims // size

    def start(key: jax.Array) -> Any:
        points = jax.random.uniform(key, (size, dims), minval=-4, maxval=4)
        if name == "PSO":
            return algorithm.init(key, points, jnp.full(size, jnp.inf), settings)
        return algorithm.init(key, points[0], settings)

    @jax.jit
    def solve(key: jax.Array, params: Any) -> jax.Array:
        def step(carry: tuple) -> tuple:
            key, state, hits, evaluations, stalled = carry
            key, ask_key, restart_key = jax.random.split(key, 3)
            points, state = algorithm.ask(ask_key, state, settings)
            values = jax.vmap(fun, in_axes=(0, None))(points, params)
            stalled = jnp.where(values.min() < state.best_fitness * (1 - 1e-6), 0, stalled + 1)
            state, _ = algorithm.tell(ask_key, points, values, state, settings)
            state = jax.lax.cond(stalled > patience, lambda: start(restart_key), lambda: state)
            hits = record_hits(hits, values.min(), evaluations + size)
            return key, state, hits, evaluations + size, stalled % (patience + 1)

        def unfinished(carry: tuple) -> jax.Array:
            return (carry[2][-1] == jnp.inf) & (carry[3] < budget)

        carry = (key, start(key), jnp.full(len(TARGETS), jnp.inf), 0, 0)
        return jax.lax.while_loop(unfinished, step, carry)[2]

    return solve


def evosax_solve(problem: Problem, name: str) -> np.ndarray:
    solve = _evosax_solver(name, problem.fun, problem.dims, problem.budget)
    return np.asarray(solve(jax.random.key(problem.seed), problem.params))


PEERS: dict[str, Callable[[Problem], np.ndarray]] = {
    "pycma IPOP": functools.partial(pycma, bipop=False),
    "pycma BIPOP": functools.partial(pycma, bipop=True),
    "SciPy DE": scipy_de,
    "evosax CMA-ES": functools.partial(evosax_solve, name="CMA_ES"),
    "evosax PSO": functools.partial(evosax_solve, name="PSO"),
    "mutax": mutax_de,
    "pyswarms": pyswarms_pso,
}
