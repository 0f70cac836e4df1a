"""Global searches along the coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fracax
from fracax import stepwise
from tests.solver.objectives import KEY, rastrigin

GRID = np.linspace(-4, 6, 200_001)


def waves(x, phases):
    return jnp.sin(7 * x + phases) + jnp.sin(11.3 * x + 2 * phases) + 0.05 * (x - 1) ** 2


@pytest.mark.parametrize("dims", [2, 12])
@settings(max_examples=8)
@given(seed=st.integers(0, 2**16))
def test_a_sum_is_solved_as_by_a_grid_on_each_coordinate(dims, seed):
    phases = np.random.default_rng(seed).uniform(0, 7, dims)
    lowest = sum(float(waves(GRID, phase).min()) for phase in phases)
    result = fracax.hmc_pso(
        lambda x: waves(x, phases).sum(), [-4] * dims, 6, key=KEY, max_evals=300 * dims
    )
    assert result.fun < lowest + 1e-3


def test_integer_fixed_and_failing_coordinates_do_not_stop_them():
    def fun(x):
        return jnp.where(x[2] > 4, jnp.nan, rastrigin(x[2:]) + jnp.cos(2 * x[0]) + x[1])

    def solve(key):
        integer = np.arange(12) == 0
        lower, upper = [0, 1] + [-4] * 10, [12, 1] + [6] * 10
        return fracax.hmc_pso(fun, lower, upper, key=key, integer=integer, max_evals=3000).fun

    lowest = np.cos(2 * np.arange(13)).min() + 1
    assert np.median(jax.vmap(solve)(jax.random.split(KEY, 9))) < lowest + 1e-3


def test_they_give_up_at_once_when_coordinates_interact():
    turn = stats.special_ortho_group.rvs(10, random_state=0)

    def step(state, _):
        points, has_turn = stepwise.ask(state), state.search.seats["sweeps"].has_turn
        values = jax.vmap(lambda x: rastrigin(turn @ x))(points)
        return stepwise.tell(state, points, values), has_turn

    turns = jax.lax.scan(step, stepwise.init([-4] * 10, 6, key=KEY), length=500)[1]
    assert 2 <= turns.sum() <= 6
