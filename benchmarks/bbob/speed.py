"""Wall time to the last target, once compiled, on the problems that both solvers solve."""

import functools

import jax
import numpy as np

from benchmarks.bbob import ours, peers
from benchmarks.bbob.runs import INSTANCES, run_suite
from benchmarks.bbob.suite import FUNCTIONS, Problem
from benchmarks.report import publish, seconds

DIMS = 10


def main() -> None:
    ratios: dict[str, list[float]] = {name: [] for name in peers.PEERS}
    needed = {name: run_suite(name, solve, DIMS)[..., -1] for name, solve in peers.PEERS.items()}
    for f, i in np.ndindex(len(FUNCTIONS), len(INSTANCES)):
        problem = Problem(FUNCTIONS[f], DIMS, INSTANCES[i])
        own = functools.partial(ours.compiled, problem)
        costs = {name: float(table[f, i]) for name, table in needed.items()}
        rivals = [name for name in peers.PEERS if costs[name] <= problem.budget]
        if not rivals or not own().success:
            continue
        for name in rivals:
            rival = functools.partial(peers.PEERS[name], problem)
            if name == "mutax":
                rival = functools.partial(peers.mutax_unrecorded, problem, costs[name])
            jax.block_until_ready(rival())
            ratios[name].append(seconds(rival) / seconds(own))
    rows = [
        [name, len(values), *(f"{q:.1f}x" for q in np.quantile(values, [0.5, 0.25, 0.75]))]
        for name, values in ratios.items()
        if values
    ]
    headers = ["Peer", "Problems", "Its time over ours, median", "Lower quartile", "Upper quartile"]
    publish("bbob-speed", headers, rows)
