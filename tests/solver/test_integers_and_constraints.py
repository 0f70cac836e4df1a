"""Integer coordinates and constraints, against SciPy and enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import fracax
from fracax import Status
from tests.solver.objectives import KEY, TRAP, both_modes, sphere


def whole_sphere(x, centre, integer):
    return jnp.where(jnp.any(integer & (x % 1 != 0)), TRAP, sphere(x, centre))


@pytest.mark.parametrize("mode", [{}, {"adapt": False}, {"gradient": True}], ids=str)
def test_integers_are_whole_and_reach_both_ends(mode):
    integer, centre = np.array([True, True, True, False]), np.array([-4, 5, 1.4, 0.3])
    result = fracax.hmc_pso(
        whole_sphere, [-3.5] * 4, 4.7, key=KEY, args=(centre, integer), integer=integer, **mode
    )
    assert result.fun != TRAP
    np.testing.assert_array_equal(result.x[:3], [-3, 4, 1])
    np.testing.assert_allclose(result.x[3], 0.3, atol=1e-2)


def test_integers_do_not_stall_below_one_unit():
    """The orbits narrow on the steep continuous coordinates long before the integers matter."""
    integer = np.arange(20) < 10

    def fun(x):
        return jnp.sum(np.logspace(0, 6, 20) * (x - 3) ** 2)

    for key in jax.random.split(KEY, 5):
        result = fracax.hmc_pso(
            fun,
            [-50] * 20,
            50,
            key=key,
            integer=integer,
            target=1e-3,
            max_evals=20_000,
            swarm=False,
        )
        assert result.success


def test_knapsack_matches_enumeration():
    weights, values = np.random.default_rng(0).integers(5, 60, (2, 16)).astype(float)
    choices = np.array(list(itertools.product([0, 1], repeat=16)))
    best = (choices @ values)[choices @ weights <= 200].max()
    result = fracax.hmc_pso(
        lambda x: -x @ values,
        [0] * 16,
        1,
        key=KEY,
        integer=True,
        constraints=lambda x: x @ weights - 200,
        max_evals=20_000,
    )
    assert result.fun == -best


def test_vertex_of_badly_scaled_constraints_matches_linprog():
    rng = np.random.default_rng(1)
    matrix, limits = rng.normal(size=(30, 8)), rng.uniform(0.5, 1, 30)
    cost, scales = rng.normal(size=8), 10 ** rng.uniform(-8, 8, 30)
    expected = optimize.linprog(cost, matrix, limits, bounds=(-10, 10))
    assert np.sum(expected.slack < 1e-9) == 8
    result = fracax.hmc_pso(
        lambda x: x @ cost,
        [-10] * 8,
        10,
        key=KEY,
        constraints=lambda x: scales * (matrix @ x - limits),
        max_evals=20_000,
    )
    assert (result.success, result.violation) == (True, 0)
    np.testing.assert_allclose(result.fun, expected.fun, rtol=1e-4)


def beyond(x, edge):
    return edge - x[0]


@both_modes
def test_feasible_beats_infeasible_and_infeasible_is_no_success(adapt):
    def solve(edge):
        return fracax.hmc_pso(
            lambda x, _: 1e20 * sphere(x),
            [-1, -1],
            1,
            key=KEY,
            args=(edge,),
            constraints=beyond,
            adapt=adapt,
        )

    result = jax.vmap(solve)(jnp.array([0.5, 3.0]))
    np.testing.assert_array_equal(result.status, [Status.BUDGET_SPENT, Status.INFEASIBLE])
    np.testing.assert_array_equal(result.success, [True, False])
    np.testing.assert_allclose(result.x[:, 0], [0.5, 1], atol=1e-3)
    np.testing.assert_allclose(result.violation, [0, 2], atol=1e-3)


@both_modes
def test_equalities(adapt):
    result = fracax.hmc_pso(
        jnp.sum,
        [-2, -2],
        2,
        key=KEY,
        equalities=lambda x: x @ x - 2,
        equality_tol=1e-2,
        adapt=adapt,
    )
    assert result.success
    assert abs(result.x @ result.x - 2) <= 1.0001e-2
    np.testing.assert_allclose(result.fun, -2, atol=2e-2)


@both_modes
def test_undefined_constraints_and_objective(adapt):
    """The objective exists only where feasible, and the constraint only on half the box."""
    result = fracax.hmc_pso(
        lambda x: -jnp.sqrt(0.01 - sphere(x, 1.0)),
        [-3, -3],
        3,
        key=KEY,
        constraints=lambda x: sphere(x, 1.0) - 0.01 + 0 * jnp.log(x[0]),
        adapt=adapt,
    )
    np.testing.assert_allclose(result.x, 1, atol=1e-2)


def test_feasibility_alone():
    result = fracax.hmc_pso(
        lambda x: 0,
        [-100] * 10,
        100,
        key=KEY,
        constraints=lambda x: jnp.abs(x - 7) - 1e-3,
        target=0,
        max_evals=10_000,
    )
    assert result.status == Status.TARGET_REACHED
