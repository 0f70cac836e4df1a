"""`success` means that the target was met, or that the search converged at `x`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from fracax import Status
from tests.solver.objectives import KEY, ellipsoid, rastrigin, rosenbrock, sphere

MODES = [{}, {"adapt": False}, {"hmc": False}, {"swarm": False}, {"gradient": True}]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_only_a_converged_search_succeeds(mode):
    def solve(key, max_evals, centre):
        return fracax.hmc_pso(
            sphere, [-5] * 3, 5, key=key, args=(centre,), max_evals=max_evals, **mode
        )

    budgets = np.geomspace(200 if "adapt" in mode else 8, 40_000, 40).astype(int)
    centres = np.resize(np.float32([0, 1.5, 5]), 40)
    result = jax.vmap(solve)(jax.random.split(KEY, 40), budgets, centres)
    errors = np.abs(result.x - centres[:, None]).max(axis=1)
    assert (result.status == Status.BUDGET_SPENT).all()
    assert result.success[-3:].all()
    assert not result.success[0]
    assert errors[result.success].max() < 1e-4
    assert "before the search converged. Raise `max_evals`" in result.message
    assert "The search converged at `x`" in result.message


def test_unfinished_fits_are_no_success():
    grid = np.linspace(0, 1, 128)

    def spectrum(x):
        heights, centres, widths = x[:9].reshape(3, 3, 1)
        return x[9] + jnp.sum(heights * jnp.exp(-(((grid - centres) / widths) ** 2) / 2), axis=0)

    def fit(key):
        lower = np.array([0] * 6 + [0.01] * 3 + [0])
        data = spectrum(jax.random.uniform(key, (10,), minval=lower + 0.01, maxval=0.9))
        return fracax.hmc_pso(
            lambda x: sphere(spectrum(x), data), lower, 1, key=key, max_evals=1000
        )

    assert not jax.vmap(fit)(jax.random.split(KEY, 500)).success.any()


@pytest.mark.parametrize(
    ("fun", "options"),
    [
        (rosenbrock, {}),
        (rastrigin, {}),
        (lambda x: 1e4 + jnp.abs(x - 1).sum(), {}),
        (lambda x: jnp.floor(sphere(x)), {}),
        (lambda x: sphere(x, 1.4), {"integer": True}),
        (sphere, {"constraints": lambda x: 1 - x.sum()}),
    ],
    ids=["valley", "ripples", "kink", "steps", "integers", "constrained"],
)
def test_the_default_budget_converges(fun, options):
    assert fracax.hmc_pso(fun, [-4] * 4, 6, key=KEY, **options).success


def test_a_descent_converges_long_before_the_rest(x64):
    def solve(max_evals):
        return fracax.hmc_pso(ellipsoid, [-4] * 30, 6, key=KEY, gradient=True, max_evals=max_evals)

    early, late = solve(100), solve(3000)
    assert (early.success, late.success) == (False, True)
    np.testing.assert_allclose(late.x, 1, atol=1e-5)


@pytest.mark.parametrize("fun", [lambda x: 1e9 + sphere(x, 1), lambda x: 1e-50 * sphere(x, 1)])
def test_values_that_cannot_be_told_apart_are_no_success(fun):
    result = fracax.hmc_pso(fun, [-5, -5], 5, key=KEY, max_evals=3000)
    assert not result.success
    assert "the same up to rounding" in result.message


def test_an_early_stall_is_no_success():
    def solve(stall_evals):
        return fracax.hmc_pso(sphere, [-5] * 3, 5, key=KEY, args=(1,), stall_evals=stall_evals)

    early, late = solve(8), solve(2000)
    assert early.status == late.status == Status.STALLED
    assert (early.success, late.success) == (False, True)
    assert "Raise `stall_evals`" in early.message


def test_a_short_noisy_search_is_no_success():
    def solve(key):
        return fracax.hmc_pso(
            lambda x, key: rosenbrock(x) + 0.1 * jax.random.normal(key),
            [-5] * 8,
            5,
            key=key,
            stochastic=True,
            max_evals=800,
        )

    assert not jax.vmap(solve)(jax.random.split(KEY, 50)).success.any()
