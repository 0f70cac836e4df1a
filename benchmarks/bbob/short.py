"""The share of targets reached on short budgets."""

import itertools

import numpy as np

from benchmarks.bbob import ours
from benchmarks.bbob.peers import short_budgets
from benchmarks.bbob.runs import Solver, run_suite
from benchmarks.bbob.suite import share
from benchmarks.report import publish

DIMENSIONS = (3, 5, 10, 20)
BUDGETS = (10, 30, 100, short_budgets.EVALS_PER_DIMENSION)


def row(solver: Solver, dims: int) -> list[float]:
    return [share(run_suite(solver, dims), budget * dims) for budget in BUDGETS]


def run_peers() -> None:
    for peer, dims in itertools.product(short_budgets.SOLVERS, DIMENSIONS):
        run_suite(peer, dims)


def main() -> None:
    rows = []
    for solver in [ours.SHORT, *short_budgets.SOLVERS]:
        shares = np.array([row(solver, dims) for dims in DIMENSIONS])
        cells = [
            f"**{column.mean():.3f}** ({', '.join(f'{value:.2f}' for value in column)})"
            for column in shares.T
        ]
        rows.append([solver.name.removesuffix(" short"), *cells])
    publish("bbob-short", ["Solver", *(f"{budget} d" for budget in BUDGETS)], rows)
