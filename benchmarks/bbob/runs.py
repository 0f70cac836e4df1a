"""Runs a solver over many problems, keeping finished work on disk."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from benchmarks.bbob.suite import FUNCTIONS, TARGETS, Problem

# The constants of `hmc_pso` were tuned on other dimensions, and on instances from 101 up.
DIMENSIONS = (5, 10, 20)
INSTANCES = (1, 2, 3, 4, 5)
FOLDER = Path("output/bbob")

Solver = Callable[[Problem], np.ndarray]


def cached(name: str, solve: Solver, problems: list[Problem]) -> np.ndarray:
    path = FOLDER / f"{name.replace(' ', '-')}.npy"
    if not path.exists():
        hits = [solve(problem) for problem in tqdm(problems, name)]
        jax.clear_caches()
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, hits)
    return np.load(path)


def run_suite(name: str, solve: Solver, dims: int, kind: type[Problem] = Problem) -> np.ndarray:
    """Returns the hits, indexed by function, instance and target."""
    problems = [kind(function, dims, instance) for function in FUNCTIONS for instance in INSTANCES]
    return cached(f"{name}-d{dims}", solve, problems).reshape(len(FUNCTIONS), -1, len(TARGETS))
