"""How busy workers are, our own time for each evaluation, and the time to a cheap target."""

import functools
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from scipy.optimize import rosen

import fracax
from benchmarks.report import publish, race, seconds
from benchmarks.tuning import peers
from benchmarks.tuning.tasks import TASKS

WORKERS, SEEDS = 8, range(5)
MEDIAN_SECONDS, SIGMA = 0.04, 1.0  # Of the lognormal run times.


def branin(x: np.ndarray) -> float:
    ridge = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return ridge**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10 - 0.397887


def mixed(x: dict) -> float:
    """Smooth and nearly free, on the spaces of the tuning tasks."""
    return sum(len(v) / 4 if isinstance(v, str) else np.log(abs(v) + 1e-9) ** 2 for v in x.values())


CASES: dict[str, tuple[Callable, Any, dict]] = {
    "Branin to 0.01, budget 200": (branin, [(-5, 10), (0, 15)], {"target": 0.01, "max_evals": 200}),
    "Mixed, 5 parameters, to 0.1": (mixed, TASKS[4].bounds, {"target": 3.1}),
    "Rosenbrock, d = 4, to 0.01": (rosen, [(-5, 5)] * 4, {"target": 0.01}),
}


def with_workers(fun: Callable, bounds: Any, options: dict, seed: int) -> tuple[float, float]:
    """The share of the time that the workers are busy, and how many times sooner than one."""
    rng, spans, found = np.random.default_rng(seed), [], []

    def slow(x: Any) -> float:
        start = time.perf_counter()
        time.sleep(MEDIAN_SECONDS * rng.lognormal(0, SIGMA))
        spans.append((start, time.perf_counter()))
        if (value := fun(x)) <= options["target"]:
            found.append(time.perf_counter())
        return value

    with ThreadPoolExecutor(WORKERS) as pool:
        fracax.minimize(slow, bounds, seed=seed, workers=pool, **options)
    # Up to the first value at the target. After it, no point is started.
    first, last = np.min(spans), min(found, default=np.max(spans))
    busy = np.diff(np.minimum(spans, last)).sum() / (WORKERS * (last - first))
    # One worker never waits, so its time is that of its evaluations.
    alone = int(fracax.minimize(fun, bounds, seed=seed, **options).nfev)
    return busy, alone * MEDIAN_SECONDS * np.exp(SIGMA**2 / 2) / (last - first)


def workers() -> None:
    rows = []
    for name, case in CASES.items():
        with_workers(*case, seed=100)  # Compiles.
        busy, sooner = np.median([with_workers(*case, seed) for seed in SEEDS], axis=0)
        rows.append([name, f"{busy:.0%}", f"{sooner:.1f}x"])
    publish("tuning-workers", ["Problem", "Busy", "Sooner than one worker"], rows)


def own_time() -> None:
    rows, bounds = [], TASKS[0].bounds
    for budget in (50, 200, 1000):
        runs: dict[str, Callable] = {
            "ours": functools.partial(fracax.minimize, mixed, bounds, max_evals=budget),
            "TPE": functools.partial(peers.values, "Optuna TPE", mixed, bounds, budget, 0),
        }
        jax.clear_caches()
        first = seconds(runs["ours"])
        own, other = race(runs, rounds=2, repeats=1).values()
        rows.append(
            [budget, *(f"{1e3 * t / budget:.2f}" for t in (own, other)), f"{first - own:.1f}"]
        )
    publish("tuning-own-time", ["Evaluations", "fracax, ms", "TPE, ms", "Our compiling, s"], rows)


def cheap() -> None:
    """Each in a new process, imports and compiling included."""
    calls = {
        "fracax": "import fracax; r = fracax.minimize(f, box, target=1e-6, max_evals=10**6)",
        "SciPy DE": (
            "from scipy.optimize import differential_evolution as de; r = de(f, box, rng=0, "
            "maxiter=10**4, callback=lambda intermediate_result: intermediate_result.fun <= 1e-6)"
        ),
    }
    functions = {
        "Sphere": "x @ x",
        "Rosenbrock": "np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)",
        "Rastrigin": "np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))",
    }
    rows = []
    for name, formula in functions.items():
        cells = [name]
        for call in calls.values():
            start = time.perf_counter()
            setup = f"import numpy as np; f = lambda x: {formula}; box = [(-4, 7)] * 10"
            code = f"{setup}; {call}; print(r.nfev, r.fun)"
            count, value = subprocess.check_output([sys.executable, "-c", code]).split()
            missed = "" if float(value) <= 1e-6 else f", stopped at {float(value):.2g}"
            cells.append(f"{time.perf_counter() - start:.1f} s, {int(count):,} calls{missed}")
        rows.append(cells)
    publish("tuning-cheap", ["To 1e-6, d = 10", *calls], rows)


def main() -> None:
    workers()
    own_time()
    cheap()
