"""Tunes the solver's constants on BBOB instances and dimensions that no table reports.

    python -m benchmarks.tune descent.quadratic._TRUST swarm._BURST --dims 4 6 --budgets 30 80

The constants are traced, so the solver compiles once for each dimension. They must be positive
floats that set no shape.
"""

import argparse
import contextlib
import functools
import importlib
from unittest import mock

import cma
import ioh
import jax
import numpy as np

import fracax
from benchmarks.bbob.suite import BOUND, TARGETS

PACKAGE = "fracax.solver.methods.adaptive"
INSTANCES = (101, 102, 103)


class Suite:
    """All the problems of one dimension, solved under one `vmap`."""

    def __init__(self, names: list[str], dims: int):
        self.names, self.dims = names, dims
        self.problems = [ioh.get_problem(f, i, dims) for f in range(1, 25) for i in INSTANCES]
        self.solve = jax.jit(self._solve)

    def score(self, constants: np.ndarray, budgets: list[int], seed: int) -> float:
        """The mean share of targets within each budget, from one run on the longest."""
        self.errors = [np.full(len(self.problems), np.inf)]
        self.solve(constants, max(budgets) * self.dims, seed).block_until_ready()
        batches = np.minimum(np.multiply(budgets, self.dims) // self.batch, len(self.errors) - 1)
        return float(np.mean(np.array(self.errors)[batches, :, None] <= TARGETS))

    def _evaluate(self, batches: np.ndarray) -> np.ndarray:
        batches = np.asarray(batches)
        errors, self.batch = np.zeros(batches.shape[:2]), batches.shape[1]
        for index in np.flatnonzero(self.errors[-1] > TARGETS[-1]):
            problem = self.problems[index]
            errors[index] = np.subtract(problem(batches[index].tolist()), problem.optimum.y)
        self.errors.append(np.minimum(self.errors[-1], errors.min(axis=1)))
        return errors

    def _solve(self, constants: jax.Array, max_evals: jax.Array, seed: jax.Array) -> jax.Array:
        value, box = jax.ShapeDtypeStruct((), np.float64), np.full(self.dims, BOUND)
        fun = functools.partial(jax.pure_callback, self._evaluate, value, vmap_method="expand_dims")
        with contextlib.ExitStack() as patches:
            for name, constant in zip(self.names, constants, strict=True):
                patches.enter_context(mock.patch(f"{PACKAGE}.{name}", constant))
            keys = jax.random.split(jax.random.key(seed), len(self.problems))
            solve = functools.partial(fracax.hmc_pso, fun, -box, box, max_evals=max_evals)
            return jax.vmap(lambda key: solve(key=key).fun)(keys)


def present_value(name: str) -> float:
    module, _, constant = name.rpartition(".")
    return getattr(importlib.import_module(f"{PACKAGE}.{module}"), constant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help=f"two or more constants under {PACKAGE}")
    parser.add_argument("--dims", type=int, nargs="+", default=[6, 12])
    parser.add_argument("--budgets", type=int, nargs="+", default=[30, 100], help="a dimension")
    parser.add_argument("--generations", type=int, default=40)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    suites = [Suite(options.names, dims) for dims in options.dims]
    start = np.log([present_value(name) for name in options.names])

    def score(logs: np.ndarray, seed: int) -> float:
        scores = [suite.score(np.exp(logs), options.budgets, seed) for suite in suites]
        return float(np.mean(scores))

    # Each generation has a new seed, and the step size is damped, since scores are noisy.
    search = cma.CMAEvolutionStrategy(start, 0.4, {"verbose": -9, "seed": 1, "CSA_dampfac": 3})
    for generation in range(options.generations):
        candidates = search.ask()
        search.tell(candidates, [-score(logs, generation) for logs in candidates])
    for label, logs in {"Present": start, "Tuned": search.mean}.items():
        print(f"{label}: {np.mean([score(logs, seed) for seed in range(1000, 1004)]):.3f}")
    for name, value in zip(options.names, np.exp(search.mean), strict=True):
        print(f"{name} = {value:.2g}")


if __name__ == "__main__":
    main()
