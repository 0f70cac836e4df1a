"""SciPy's L-BFGS-B with exact gradients, restarted at random points."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import scipy.optimize

from benchmarks.bbob.peers.common import START, origin, restarted
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import BOUND, Finished, Objective, Recorder


@functools.cache
def _with_gradient(fun: Objective) -> Callable:
    return jax.jit(jax.value_and_grad(fun))


@restarted
def _solve(
    recorder: Recorder, dims: int, rng: np.random.Generator, long_memory: bool, bounded: bool
) -> None:
    problem = recorder.problem
    compiled, params = _with_gradient(problem.fun), problem.params

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        if recorder.finished:
            raise Finished
        value, gradient = jax.device_get(compiled(x, params))
        recorder.record([value, value])  # A value and a gradient count as two, as ours do.
        return float(value), gradient

    options = {"ftol": 0, "gtol": 0, "maxfun": problem.budget, "maxiter": problem.budget}
    scipy.optimize.minimize(
        evaluate,
        rng.uniform(-START, START, dims),
        method="L-BFGS-B",
        jac=True,
        bounds=[(-BOUND, BOUND)] * dims if bounded else None,
        options=options | ({"maxcor": 2 * dims} if long_memory else {}),
    )


def _with_and_without_bounds(name: str, long_memory: bool) -> list[Solver]:
    """Neither is better on every function."""
    solve = functools.partial(_solve, long_memory=long_memory)
    return [
        Solver(name + suffix, functools.partial(solve, bounded=bounded), origin(__file__, "scipy"))
        for suffix, bounded in [("", False), (" bounded", True)]
    ]


DEFAULT_MEMORY = _with_and_without_bounds("L-BFGS-B", long_memory=False)
LONG_MEMORY = _with_and_without_bounds("L-BFGS-B long memory", long_memory=True)
