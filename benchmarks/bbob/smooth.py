"""Evaluations to the last target on smooth ill-conditioned problems, with and without gradients."""

import numpy as np

from benchmarks.bbob import ours, peers
from benchmarks.bbob.runs import cached
from benchmarks.bbob.suite import FUNCTIONS, Problem
from benchmarks.report import publish

NUMBERS = (8, 10, 11, 12, 14)
DIMENSIONS = (50, 100)
INSTANCES = (1, 2, 3)


def main() -> None:
    rows = []
    for dims in DIMENSIONS:
        for number in NUMBERS:
            problems = [Problem(FUNCTIONS[number - 1], dims, instance) for instance in INSTANCES]
            results = [ours.solve(p, p.fun, (p.params,), gradient=True) for p in problems]
            own = np.median([r.nfev + r.njev if r.success else np.inf for r in results])
            hits = cached(f"smooth-f{number}-d{dims}", peers.PEERS["pycma IPOP"], problems)
            rival = np.median(hits[:, -1])
            label = f"f{number} {FUNCTIONS[number - 1]}"
            rows.append([label, dims, f"{own:,.0f}", f"{rival:,.0f}", f"{rival / own:.0f}x"])
    publish("bbob-gradient", ["Function", "d", "fracax", "pycma IPOP", "Ratio"], rows)
