"""The benchmark's solvers are exact."""

import itertools

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from benchmarks.decisions import problems

SUBSETS = np.array(list(itertools.product([0, 1], repeat=problems.ITEMS)))


@pytest.mark.parametrize(
    ("solver", "allowed"),
    [
        (problems.knapsack, SUBSETS @ problems.WEIGHTS <= problems.CAPACITY),
        (problems.top_k, SUBSETS.sum(axis=1) == problems.CHOSEN),
    ],
)
def test_selections_match_enumeration(solver, allowed):
    predicted, true = np.random.default_rng(0).normal(size=(2, 20, problems.ITEMS))
    chosen = SUBSETS[allowed][(SUBSETS[allowed] @ predicted.T).argmin(axis=0)]
    paid = jax.jit(jax.vmap(solver))(predicted, true)
    np.testing.assert_allclose(paid, (chosen * true).sum(axis=1), atol=1e-5)


def test_paths_match_scipy():
    side = problems.SIDE
    edges = [
        (n - d, n) for n in range(side**2) for d in (side, 1) if (n % side if d == 1 else n >= d)
    ]
    bottleneck = problems.PROBLEMS["Bottleneck path"].cost
    for costs in np.random.default_rng(0).uniform(1, 2, (5, len(edges))):
        sums, powers = (
            shortest_path(csr_array((c, np.transpose(edges)), shape=(side**2,) * 2))[0, -1]
            for c in (costs, costs**1000)
        )
        assert problems.path(costs, costs) == pytest.approx(sums)
        assert bottleneck(costs, costs) == pytest.approx(powers ** (1 / 1000), rel=3e-3)
