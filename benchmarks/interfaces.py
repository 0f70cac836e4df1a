"""What each option of the solver costs, and calls from Python: ask/tell and a repeated solve."""

import functools
from collections.abc import Callable
from typing import Any

import cma
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import fracax
from benchmarks.report import publish, race, seconds
from benchmarks.throughput import batch_size, rosenbrock
from fracax import stepwise

DIMS, BUDGET, BATCHES = 20, 60_000, 200
KEY = jax.random.key(0)


def costly(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """Rosenbrock's function after a million multiplications."""
    return rosenbrock(x) + 1e-9 * jnp.tanh(jnp.resize(x, matrix.shape[:1]) @ matrix).sum()


def options_table() -> None:
    box, tree = np.full(DIMS, 5.0), {f"layer {index}": np.full(2, -5.0) for index in range(10)}
    cases: dict[str, dict[str, Any]] = {
        "Defaults": {},
        "Ten times the budget": {"max_evals": 10 * BUDGET},
        "A pytree of 10 leaves": {"fun": lambda x: rosenbrock(ravel_pytree(x)[0]), "lower": tree},
        "Half the coordinates whole": {"integer": np.arange(DIMS) % 2 == 0},
        "5 constraints": {"constraints": lambda x: x[:5] ** 2 + x[5:10] ** 2 - 1},
        "`gradient=True`": {"gradient": True},
        "`stochastic=True`": {"fun": lambda x, key: rosenbrock(x), "stochastic": True},
        "`history=100`": {"history": 100},
        "`popsize=1000`": {"popsize": 1000},
    }
    runs, costs = {}, {}
    arguments: dict[str, Any]
    for name, case in cases.items():
        arguments = {"fun": rosenbrock, "lower": -box, "upper": 5, "max_evals": BUDGET, **case}
        runs[name] = solve = functools.partial(fracax.hmc_pso, **arguments, key=KEY)
        first = seconds(solve)
        memory = jax.jit(solve).lower().compile().memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
        costs[name] = (arguments["max_evals"], f"{first:.1f}", round(memory / 1e3))
    rows = [
        [name, f"{time / costs[name][0] * 1e6:.2f}", *costs[name][1:]]
        for name, time in race(runs, rounds=3).items()
    ]
    publish("solver-options", ["", "µs an evaluation", "First call, s", "Temporaries, kB"], rows)


def ask_and_tell(dims: int) -> dict[str, Callable[[], Any]]:
    box, size = np.full(dims, 5.0), batch_size(dims)

    def values(points: Any) -> np.ndarray:
        return np.abs(np.asarray(points) - 1).sum(axis=1)

    def ours() -> Any:
        state = stepwise.init(-box, box, key=KEY)
        for _ in range(BATCHES):
            points = stepwise.ask(state)
            state = stepwise.tell(state, points, values(points))
        return state

    def theirs() -> None:
        # Bounds would slow it down.
        search = cma.CMAEvolutionStrategy(0 * box, 2, {"popsize": size, "verbose": -9})
        for _ in range(BATCHES):
            points = search.ask()
            search.tell(points, values(points).tolist())

    return {"ours": ours, "theirs": theirs}


def calls_table() -> None:
    rows = []
    for dims in (2, 10, 100):
        own, other = race(ask_and_tell(dims), rounds=3, repeats=1).values()
        times = [f"{time / BATCHES * 1e6:.0f}" for time in (own, other)]
        rows.append([f"An ask and a tell, {dims} dimensions", times[0], f"pycma: {times[1]}"])

    box, matrix = np.full(DIMS, 5.0), jax.random.normal(KEY, (1000, 1000))
    one_batch = functools.partial(fracax.hmc_pso, rosenbrock, -box, box, max_evals=100)
    jitted = jax.jit(one_batch)
    own, other = race(
        {"bare": lambda: one_batch(key=KEY), "jit": lambda: jitted(key=KEY)}, 20
    ).values()
    rows.append(["A tiny solve, repeated", f"{own * 1e6:.0f}", f"under `jit`: {other * 1e6:.0f}"])

    long = functools.partial(fracax.hmc_pso, rosenbrock, -box, box, key=KEY, max_evals=10**6)
    watched = functools.partial(long, max_seconds=3600, callback=lambda result: result.fun < 0)
    own, other = race({"watched": watched, "jit": jax.jit(long)}, repeats=1).values()
    label = "A million evaluations, with `max_seconds` and `callback`"
    rows.append([label, f"{own * 1e6:,.0f}", f"under `jit`: {other * 1e6:,.0f}"])

    points = jax.random.normal(KEY, (BATCHES, batch_size(DIMS), DIMS))
    alone = jax.jit(
        lambda points, m: jax.lax.map(lambda xs: jax.vmap(costly, (0, None))(xs, m), points)
    )
    solve = functools.partial(
        fracax.hmc_pso, costly, -box, box, key=KEY, args=(matrix,), max_evals=points.size // DIMS
    )
    own, other = (
        1e6 / BATCHES * t
        for t in race({"solve": solve, "alone": lambda: alone(points, matrix)}).values()
    )
    rows.append(
        ["A batch of a costly objective", f"{own:.0f}", f"the objective alone: {other:.0f}"]
    )
    publish("solver-calls", ["", "µs", "Beside it"], rows)


if __name__ == "__main__":
    options_table()
    calls_table()
