"""Runs a solver over many problems, unless the cache has that very run."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from benchmarks import cache
from benchmarks.bbob import suite
from benchmarks.bbob.suite import FUNCTIONS, TARGETS, Problem

# The constants of `hmc_pso` were tuned on other dimensions, and on instances from 101 up.
DIMENSIONS = (5, 10, 20)
INSTANCES = (1, 2, 3, 4, 5)
SUITE = cache.fingerprint([suite.__file__], ["bbobax", "ioh", "jax", "jaxlib", "numpy"])


class Solver(NamedTuple):
    """`origin` is a fingerprint of the code behind `solve`, its options included."""

    name: str
    solve: Callable[[Problem], np.ndarray]
    origin: str
    folder: Path = cache.PEER_RUNS


def run(solver: Solver, problems: list[Problem], label: str) -> np.ndarray:
    """Returns the hits, indexed by problem and target."""
    name = f"{solver.name} {label}"

    def compute() -> list[np.ndarray]:
        hits = [solver.solve(problem) for problem in tqdm(problems, name)]
        jax.clear_caches()
        return hits

    kinds = [(type(problem).__name__, *problem) for problem in problems]
    machine = jax.default_backend(), jax.config.read("jax_enable_x64")
    return cache.cached(solver.folder, name, [solver.origin, SUITE, kinds, machine], compute)


def run_suite(solver: Solver, dims: int, kind: type[Problem] = Problem) -> np.ndarray:
    """Returns the hits, indexed by function, instance and target."""
    problems = [kind(function, dims, instance) for function in FUNCTIONS for instance in INSTANCES]
    return run(solver, problems, f"d{dims}").reshape(len(FUNCTIONS), -1, len(TARGETS))
