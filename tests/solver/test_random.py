"""The counter hash against SciPy's tests of distribution and independence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fracax.solver.numerics import random

COUNT = 200_000


def over_iterations(seed, width):
    def step(seed, _):
        return random.next_seed(seed), random.uniform(seed, "a", (width,), jnp.float32)

    return np.asarray(jax.lax.scan(step, seed, length=COUNT)[1])


@pytest.fixture(params=[(0, 0), (123456789, 987654321)])
def seed(request):
    return jnp.array(request.param, jnp.uint32)


def test_distributions(seed):
    uniform = np.asarray(random.uniform(seed, "a", (COUNT,), jnp.float32))
    assert 0 < uniform.min() < uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(over_iterations(seed, 1)[:, 0], "uniform").pvalue > 1e-3
    assert stats.kstest(random.normal(seed, "a", (COUNT,), jnp.float32), "norm").pvalue > 1e-3


def test_independence_across_elements_names_and_iterations(seed):
    a, b = (np.asarray(random.uniform(seed, name, (COUNT,), jnp.float32)) for name in "ab")
    series = over_iterations(seed, 2)
    pairs = [(a[:-lag], a[lag:]) for lag in (1, 2, 10, 16, 1024)]
    pairs += [(a, b), (series[:-1, 0], series[1:, 0]), (series[:, 0], series[:, 1])]
    for first, second in pairs:
        assert stats.chi2_contingency(np.histogram2d(first, second, 16)[0]).pvalue > 1e-4
