"""Evaluations a second on a cheap objective, beside evosax at the same batch size, in float32."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import evosax.algorithms
import jax
import jax.numpy as jnp
import numpy as np

import fracax
from benchmarks.report import publish, publish_bars, race, seconds
from fracax import stepwise
from fracax.solver.numerics.packing import packed_while_loop
from fracax.solver.search.running import loop

# Dimensions, problems under `vmap` (0 for none), iterations.
PUBLISHED = [(10, 0, 5000), (10, 256, 50), (100, 0, 2000), (1000, 0, 200), (10_000, 0, 20)]
ADAPTIVE = [
    (2, 0, 5000),
    (10, 0, 5000),
    (10, 256, 200),
    (10, 10_000, 10),
    (30, 0, 2000),
    (100, 0, 300),
]
LARGE = [(1000, 2000), (10_000, 200)]


def rosenbrock(x: jax.Array) -> jax.Array:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def batch_size(dims: int, adapt: bool = True) -> int:
    return len(stepwise.ask(stepwise.init(np.zeros(dims), 1, key=jax.random.key(0), adapt=adapt)))


def ours(dims: int, iterations: int, adapt: bool) -> tuple[Callable, int]:
    """A solver of one key, and its batch size."""
    box = np.full(dims, 5.0)
    batch = batch_size(dims, adapt)

    def solve(key: jax.Array) -> fracax.Result:
        return fracax.hmc_pso(
            rosenbrock, -box, box, key=key, max_evals=batch * iterations, adapt=adapt
        )

    return solve, batch


def theirs(name: str, dims: int, iterations: int, batch: int) -> Callable:
    algorithm = getattr(evosax.algorithms, name)(batch, jnp.zeros(dims))
    settings, evaluate = algorithm.default_params, jax.vmap(rosenbrock)

    def step(state: Any, key: jax.Array) -> tuple[Any, None]:
        points, state = algorithm.ask(key, state, settings)
        return algorithm.tell(key, points, evaluate(points), state, settings)[0], None

    def solve(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        points = jax.random.uniform(key, (batch, dims), minval=-5, maxval=5)
        start = (points, evaluate(points)) if name == "PSO" else (points[0],)
        state = algorithm.init(key, *start, settings)
        state, _ = jax.lax.scan(step, state, jax.random.split(key, iterations))
        return state.best_solution, state.best_fitness

    return solve


def prepared(solve: Callable, problems: int) -> Callable[[], object]:
    key = jax.random.key(0)
    if problems:
        solve, key = jax.vmap(solve), jax.random.split(key, problems)
    return functools.partial(jax.jit(solve), key)


def compare(table: str, peer: str, adapt: bool, cases: list[tuple[int, int, int]]) -> None:
    rows, bars = [], {}
    for dims, problems, iterations in cases:
        solve, batch = ours(dims, iterations, adapt)
        runs = {
            "ours": prepared(solve, problems),
            "theirs": prepared(theirs(peer, dims, iterations, batch), problems),
        }
        first = [seconds(run) for run in runs.values()]
        times = list(race(runs).values())
        label = f"{dims:,} dims\n{max(problems, 1):,} at once"
        bars[label] = {"fracax": times[1] / times[0], f"evosax {peer}": 1.0}
        millions = batch * iterations * max(problems, 1) / 1e6
        rates = [f"{millions / time:.3g}" for time in times]
        compiles = [f"{a - b:.1f}" for a, b in zip(first, times, strict=True)]
        rows.append(
            [dims, max(problems, 1), batch, *rates, f"{times[1] / times[0]:.2f}x", *compiles]
        )
    if adapt:
        publish_bars("solver", "Evaluations a second, over those of evosax", bars)
    headers = ["Dimensions", "Problems", "Batch", "fracax, M/s", "evosax, M/s", "Ratio"]
    publish(table, [*headers, "fracax compile, s", "evosax compile, s"], rows)


def packing() -> None:
    """What `adapt=False` gains from carrying its small arrays in a few buffers."""
    rows = []
    for dims in (2, 10, 30, 100):
        runs = {}
        for name, while_loop in {"packed": packed_while_loop, "plain": jax.lax.while_loop}.items():
            with mock.patch.object(loop, "packed_while_loop", while_loop):
                loop.compiled.cache_clear()
                runs[name] = prepared(ours(dims, 2000, adapt=False)[0], 0)
                seconds(runs[name])
        packed, plain = race(runs).values()
        rows.append([dims, f"{plain / packed:.2f}x"])
    loop.compiled.cache_clear()
    publish("packing", ["Dimensions", "Time without packing"], rows)


def scaling() -> None:
    rows = []
    for dims, iterations in LARGE:
        solve, batch = ours(dims, iterations, adapt=True)
        compiled = jax.jit(solve).lower(jax.random.key(0)).compile()
        time = race({"ours": functools.partial(compiled, jax.random.key(0))})["ours"]
        memory = compiled.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
        numbers = batch * dims
        rows.append(
            [dims, batch, f"{time / iterations / numbers * 1e9:.1f}", round(memory / numbers)]
        )
    publish("scaling", ["Dimensions", "Batch", "ns a coordinate", "Bytes a coordinate"], rows)


def main() -> None:
    compare("published-throughput", "PSO", False, PUBLISHED)
    compare("adaptive-throughput", "CMA_ES", True, ADAPTIVE)
    packing()
    scaling()


if __name__ == "__main__":
    main()
