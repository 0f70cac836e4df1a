"""Objectives and boxes that trip up other solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fracax
from fracax import Status
from tests.solver.objectives import KEY, TRAP, both_modes, boxed_sphere, rastrigin, sphere

every_mode = pytest.mark.parametrize(
    "mode",
    [{}, {"adapt": False}, {"gradient": True}],
    ids=["adaptive", "published", "gradient"],
)


def solve_boxed(centre, lower, upper, key=KEY, max_evals=20_000, **options):
    centre, lower, upper = (np.asarray(a, np.float32) for a in (centre, lower, upper))
    return fracax.hmc_pso(
        boxed_sphere,
        lower,
        upper,
        key=key,
        args=(centre, lower, upper),
        max_evals=max_evals,
        **options,
    )


def partly_defined(x, edge, filler):
    return jnp.where(x[0] < edge, filler, sphere(x, 0.5))


@every_mode
@pytest.mark.parametrize("filler", [np.nan, np.inf])
def test_undefined_values(mode, filler):
    def solve(edge):
        return fracax.hmc_pso(partly_defined, [-1, -1], 1, key=KEY, args=(edge, filler), **mode)

    np.testing.assert_allclose(solve(0.0).x, 0.5, atol=1e-3)
    assert np.isfinite(solve(0.95).fun)
    nowhere = solve(2.0)
    assert nowhere.status == Status.NO_FINITE_VALUE
    assert not nowhere.success


@both_modes
def test_one_finite_evaluation_is_enough(adapt):
    def needle(x):
        return jnp.where(jnp.all(x == 0.25), 3.0, jnp.nan)

    result = fracax.hmc_pso(needle, -1, 1, key=KEY, x0=[0.25, 0.25], adapt=adapt)
    assert (result.fun, result.success) == (3, True)


def numbers(low, high):
    return st.lists(st.floats(low, high, width=32, allow_subnormal=False), min_size=3, max_size=3)


@every_mode
@given(numbers(-(2.0**20), 2.0**20), numbers(0, 2.0**20), numbers(-2, 3), st.integers(200, 3000))
def test_box_and_budget_hold(mode, lower, width, place, budget):
    lower, width = np.float32(lower), np.float32(width)
    upper, centre = lower + width, np.float32(lower + np.multiply(place, width))
    result = solve_boxed(centre, lower, upper, jax.random.key(budget), budget, **mode)
    assert result.fun != TRAP
    assert budget - 200 < result.nfev + result.njev <= budget
    np.testing.assert_allclose(result.fun, boxed_sphere(result.x, centre, lower, upper), rtol=1e-5)


@every_mode
def test_optimum_on_a_wall_or_corner(mode):
    for centre in ([2, 0.3, 0.6], [2, -1, 2], [1, 0, 0.5]):
        result = solve_boxed(centre, [0] * 3, [1] * 3, **mode)
        np.testing.assert_allclose(result.x, np.clip(centre, 0, 1), atol=3e-3)


@both_modes
def test_leaves_a_wall(adapt):
    result = solve_boxed([0.3] * 3, [0] * 3, [1] * 3, population=np.ones((100, 3)), adapt=adapt)
    np.testing.assert_allclose(result.x, 0.3, atol=1e-2)


@every_mode
def test_fixed_coordinates(mode):
    result = solve_boxed([0.3] * 3, [0, 0.7, 0], [1, 0.7, 1], **mode)
    np.testing.assert_allclose(result.x, [0.3, 0.7, 0.3], atol=1e-3)
    np.testing.assert_array_equal(solve_boxed([0] * 3, [2] * 3, [2] * 3, **mode).x, 2)


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    ("lower", "width"),
    [
        ([0, 0, 0], [1, 1, 1]),
        ([0, 0, 0], [1e-6, 1, 1e6]),
        ([1e4, -1e5, 1e6], [1, 10, 100]),
        ([0, 0, 0], [1e-25, 1, 1e30]),
    ],
)
def test_any_box_is_resolved_to_the_dtype(lower, width, gradient):
    centre = np.float32(np.add(lower, np.multiply(0.3, width)))
    result = solve_boxed(centre, lower, np.add(lower, width), max_evals=3000, gradient=gradient)
    np.testing.assert_allclose(result.x, centre, rtol=5e-7)


def test_published_swarm_ignores_the_scales():
    width = np.array([1e-6, 1, 1e6])
    assert solve_boxed(0.3 * width, [0] * 3, width, adapt=False).fun < 1e-8


def test_precision_near_zero_in_a_wide_box():
    result = fracax.hmc_pso(sphere, [-1e6] * 3, 1e6, key=KEY, args=(1e-3,))
    np.testing.assert_allclose(result.x, 1e-3, rtol=1e-6)


def affine(x, factor, offset):
    return factor * sphere(x, 0.3) + offset


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0.0), (1e12, 0.0), (1.0, 1e4), (1.0, -1e6)])
def test_scale_and_offset_of_the_objective(factor, offset, gradient):
    result = fracax.hmc_pso(
        affine, [-5] * 8, 5, key=KEY, args=(factor, offset), max_evals=5000, gradient=gradient
    )
    assert result.fun - offset <= 1e-13 * factor + np.spacing(np.float32(abs(offset)))


@both_modes
def test_never_worse_than_a_start(adapt):
    population = np.random.default_rng(0).uniform(-5, 5, (150, 6))
    population[-1] = 0
    # Any other point meets this target, but stopping must wait for the last start.
    result = fracax.hmc_pso(
        rastrigin, -5, 5, key=KEY, x0=np.ones(6), population=population, target=1e9, adapt=adapt
    )
    assert result.fun == 0


def test_plateaus_are_crossed():
    def mesa(x):
        return jnp.minimum(jnp.floor(4 * sphere(x, 3.0)), 4)

    result = fracax.hmc_pso(mesa, [-5] * 3, 5, key=KEY, target=0)
    assert result.status == Status.TARGET_REACHED


def test_minus_infinity_and_an_unbounded_slope():
    assert fracax.hmc_pso(lambda x: jnp.log(x).sum(), [0, 0], 1, key=KEY).fun == -np.inf
    result = fracax.hmc_pso(lambda x: x[0], key=KEY, x0=[0.0, 0.0], scale=1)
    assert result.fun < -1e30
    assert np.isfinite(result.x).all()
