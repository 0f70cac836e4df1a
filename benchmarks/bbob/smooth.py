"""Evaluations to the last target on smooth ill-conditioned problems, with and without gradients."""

import itertools

import numpy as np

from benchmarks.bbob import ours
from benchmarks.bbob.peers import pycma, scipy_lbfgsb
from benchmarks.bbob.runs import Solver, run
from benchmarks.bbob.suite import FUNCTIONS, Problem
from benchmarks.report import publish

CASES = list(itertools.product((50, 100), (8, 10, 11, 12, 14)))
INSTANCES = (1, 2, 3)
# A column shows the best of its solvers on each function.
RIVALS = {
    "L-BFGS-B": scipy_lbfgsb.DEFAULT_MEMORY,
    "L-BFGS-B, `maxcor` 2 d": scipy_lbfgsb.LONG_MEMORY,
    "pycma IPOP": [pycma.IPOP],
}


def evaluations(solver: Solver, dims: int, number: int) -> float:
    problems = [Problem(FUNCTIONS[number - 1], dims, instance) for instance in INSTANCES]
    hits = run(solver, problems, f"f{number} d{dims}")[:, -1]
    return float(np.median(np.where(hits <= problems[0].budget, hits, np.inf)))


def rivals(dims: int, number: int) -> list[float]:
    return [min(evaluations(s, dims, number) for s in column) for column in RIVALS.values()]


def run_peers() -> None:
    for case in CASES:
        rivals(*case)


def main() -> None:
    rows = []
    for dims, number in CASES:
        own, others = evaluations(ours.LAST_TARGET_BY_GRADIENT, dims, number), rivals(dims, number)
        counts = [f"{count:,.0f}" if count < np.inf else "not reached" for count in [own, *others]]
        rows.append(
            [f"f{number} {FUNCTIONS[number - 1]}", dims, *counts, f"{min(others) / own:.1f}x"]
        )
    publish("bbob-gradient", ["Function", "d", "fracax", *RIVALS, "Best peer over ours"], rows)
