"""What the peers' drivers share. Editing this file reruns them all."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.bbob.suite import Finished, Problem, Recorder
from benchmarks.cache import fingerprint

# BBOB puts its optima in [-4, 4], and a fifth of the box is the usual first step on it.
START, STEP_SIZE = 4.0, 2.0
SWARM_SIZE = 40
# Clerc's constriction coefficients, the usual choice for a swarm.
INERTIA, PULL = 0.7298, 1.49618


def origin(driver: str, package: str) -> str:
    return fingerprint([driver, __file__], [package])


def restarted(run: Callable[..., None]) -> Callable[..., np.ndarray]:
    """Repeats `run(recorder, dims, rng)` until the last target or the budget is reached."""

    def solve(problem: Problem, **options: Any) -> np.ndarray:
        recorder, rng = Recorder(problem), np.random.default_rng(problem.seed)
        with contextlib.suppress(Finished):
            while not recorder.finished:
                run(recorder, problem.dims, rng, **options)
        return recorder.hits

    return solve
