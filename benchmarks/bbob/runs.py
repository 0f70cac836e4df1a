"""Runs a solver over the suite, keeping finished work on disk."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from benchmarks.bbob.suite import FUNCTIONS, Problem

DIMENSIONS = (5, 10, 20)
INSTANCES = (1, 2, 3, 4, 5)
FOLDER = Path("output/bbob")


def run_suite(name: str, solve: Callable[[Problem], np.ndarray], dims: int) -> np.ndarray:
    """Returns the hits, indexed by function, instance and target."""
    path = FOLDER / f"{name.replace(' ', '-')}-d{dims}.npy"
    if not path.exists():
        hits = []
        for function in tqdm(FUNCTIONS, f"{name}, d = {dims}"):
            hits.append([solve(Problem(function, dims, instance)) for instance in INSTANCES])
            jax.clear_caches()
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, hits)
    return np.load(path)
