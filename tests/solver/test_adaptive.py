"""What the default method solves, and what `gradient=True` adds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import fracax
from tests.solver.objectives import KEY, ellipsoid, rastrigin, rosenbrock, sphere


def rotation(dims):
    return stats.special_ortho_group.rvs(dims, random_state=0)


def solved(fun, dims, runs=5, target=1e-6, **options):
    keys = jax.random.split(KEY, runs)
    results = [
        fracax.hmc_pso(fun, [-4] * dims, 6, key=key, target=target, **options) for key in keys
    ]
    return sum(bool(result.success) for result in results)


def test_orbits_learn_a_rotated_ill_conditioned_bowl():
    options = {"args": (rotation(12),), "max_evals": 8000, "target": 1e-4}
    assert solved(ellipsoid, 12, **options) == 5
    assert solved(ellipsoid, 12, hmc=False, **options) == 0


def test_separable_optima_are_found():
    def solve(key):
        return fracax.hmc_pso(rastrigin, [-4] * 20, 6, key=key, target=1e-6, max_evals=40_000)

    assert jax.vmap(solve)(jax.random.split(KEY, 100)).success.all()
    assert solved(rastrigin, 20, max_evals=40_000, swarm=False) == 0


def test_wide_runs_see_through_ripples():
    assert (
        solved(lambda x, turn: rastrigin(turn @ x), 6, args=(rotation(6),), max_evals=200_000) == 5
    )


def test_curved_valley():
    assert solved(rosenbrock, 10, max_evals=30_000) == 5


def test_many_optima_on_the_walls():
    centre = np.tile([-9.0, 9.0, 1.0], 10)
    result = fracax.hmc_pso(sphere, [-4] * 30, 6, key=KEY, args=(centre,), max_evals=30_000)
    np.testing.assert_allclose(result.x, np.clip(centre, -4, 6), atol=2e-2)


def test_diagonal_mass_solves_a_thousand_dimensions():
    assert solved(ellipsoid, 1000, runs=1, target=1e-3) == 1


def test_memory_is_linear_in_high_dimensions():
    def memory(dims):
        solve = jax.jit(lambda key: fracax.hmc_pso(sphere, np.zeros(dims), 1, key=key, popsize=32))
        return solve.lower(KEY).compile().memory_analysis().temp_size_in_bytes

    assert memory(10_000) < 12 * memory(1000)


def test_still_searching_after_ten_million_evaluations():
    result = fracax.hmc_pso(rastrigin, [-4] * 10, 6, key=KEY, max_evals=10**7, history=300)
    late = result.history.points[-60:]
    assert result.fun < 1e-10
    assert np.isfinite(result.history.points).all()
    assert np.median(np.ptp(late, axis=1).max(axis=1)) > 1e-3


def test_gradient_solves_ill_conditioned_problems_quickly(x64):
    options = {"gradient": True, "target": 1e-8, "max_evals": 5000, "runs": 3}
    assert solved(ellipsoid, 50, args=(rotation(50),), **options) == 3


@pytest.mark.parametrize("factor", [0.0, np.nan, np.inf, -1.0])
def test_a_useless_gradient_does_no_harm(factor):
    @jax.custom_jvp
    def spoiled(x, factor):
        return rosenbrock(x)

    spoiled.defjvp(lambda xs, dots: (rosenbrock(xs[0]), xs[1] * jnp.sum(xs[0] * dots[0])))
    assert solved(spoiled, 6, runs=3, args=(factor,), gradient=True, max_evals=20_000) == 3
