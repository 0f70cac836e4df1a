"""Short budgets, many dimensions, large batches and equalities: what the descents add."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import fracax
from fracax import stepwise
from fracax.solver.methods.adaptive.descent import bfgs, regression, stencil
from fracax.solver.methods.adaptive.descent.projection import project
from tests.solver.objectives import KEY, ellipsoid, sphere

KEYS = jax.random.split(KEY, 4)
SEEDS = st.integers(0, 2**32 - 1)


def bowl(x, turn, centre):
    return jnp.sum(np.logspace(0, 4, len(x)) * (turn @ (x - centre)) ** 2)


@pytest.mark.parametrize("dims", [5, 12], ids=["model", "differences"])
@pytest.mark.parametrize("on_walls", [False, True])
def test_a_short_budget_solves_a_rotated_bowl(dims, on_walls):
    turn, centre = stats.special_ortho_group.rvs(dims, random_state=0), np.linspace(-3, 4, dims)
    lower, upper = np.full(dims, -4.0), np.full(dims, 6.0)
    if on_walls:
        lower[:2], upper[1], upper[-1] = -2, -2, 3
    matrix, free = np.logspace(0, 2, dims)[:, None] * turn, lower < upper
    wanted = matrix @ np.where(free, centre, centre - lower)
    best = optimize.lsq_linear(matrix[:, free], wanted, (lower[free], upper[free]), "bvls")
    options = {"args": (turn, centre), "max_evals": 150 * dims}
    keys = jax.random.split(KEY, 300)  # 96% succeed on the walls, and fewer keys can fail by luck.
    values = np.array([fracax.hmc_pso(bowl, lower, upper, key=key, **options).fun for key in keys])
    assert np.mean(values - 2 * best.cost < 1e-5 * (1 + best.cost)) >= 0.9


@pytest.mark.parametrize("dims", [5, 12], ids=["model", "differences"])
def test_two_descents_that_agree_are_convergence(dims):
    """CMA-ES would need over 300 evaluations a dimension to narrow."""
    box, args = ([-4] * dims, 6), (np.eye(dims), np.linspace(-3, 4, dims))
    for key in jax.random.split(KEY, 32):
        assert fracax.hmc_pso(bowl, *box, key=key, args=args, max_evals=200 * dims).success


@pytest.mark.parametrize("dims", [5, 12], ids=["model", "differences"])
def test_neither_a_plateau_nor_a_ridge_is_convergence(dims):
    def awkward(x, kind):
        ridge = 100 * jnp.linalg.norm(jnp.diff(x)) + jnp.abs(x.sum() - 3 * dims) / dims
        return jnp.where(kind == 0, jnp.sum(jnp.round(3 * (x - 1)) ** 2), ridge)

    for key in KEYS:
        for kind in (0, 1):
            result = fracax.hmc_pso(
                awkward, [-4] * dims, 6, key=key, args=(kind,), max_evals=50 * dims
            )
            assert not result.success or result.fun < 1e-4


@pytest.mark.parametrize("count", [1, 5])
def test_rotated_cigars_in_many_dimensions(count):
    dims, rng = 500, np.random.default_rng(count)
    axes, centre = np.linalg.qr(rng.normal(size=(dims, 5)))[0].T, rng.uniform(-3, 3, dims)
    lengths = np.where(np.arange(5) < count, np.logspace(0, 1, 5), 1e4)

    def cigar(x, lengths):
        along = axes @ (x - centre)
        return 1e4 * jnp.sum((x - centre - along @ axes) ** 2) + lengths @ along**2

    # CR-FM-NES needs some 80,000 with one axis.
    options = {"args": (lengths,), "target": 1e-4, "max_evals": 60_000}
    assert all(fracax.hmc_pso(cigar, [-5] * dims, 5, key=key, **options).success for key in KEYS)


@pytest.mark.parametrize("dims", [12, 26], ids=["model", "differences"])
def test_a_large_batch_buys_few_iterations(dims):
    options = {"args": (stats.special_ortho_group.rvs(dims, random_state=0),), "popsize": 1024}
    result = fracax.hmc_pso(ellipsoid, [-4] * dims, 6, key=KEY, target=1e-4, **options)
    assert result.success
    assert result.nit <= (15 if dims == 12 else 80)


@pytest.mark.parametrize("gradient", [False, True])
def test_linear_equalities_finer_than_float32(gradient):
    rng = np.random.default_rng(1)
    matrix, cost = rng.uniform(size=(5, 20)), rng.uniform(size=20)
    totals = matrix @ rng.uniform(0, 10_000, 20)
    best = optimize.linprog(cost, A_eq=matrix, b_eq=totals, bounds=(0, 10_000)).fun
    options = {"equalities": lambda x: matrix @ x - totals, "gradient": gradient}
    for key in KEYS:
        result = fracax.hmc_pso(
            lambda x: cost @ x, [0] * 20, 10_000, key=key, max_evals=30_000, **options
        )
        assert result.violation == 0
        np.testing.assert_allclose(result.fun, best, rtol=1e-3)


@pytest.mark.parametrize(("gradient", "budget"), [(False, 5000), (True, 300)])
def test_nonlinear_equalities_beside_an_inequality(gradient, budget):
    rng = np.random.default_rng(2)
    centre, mixes, weights = rng.normal(size=30), rng.normal(size=(4, 30)), np.logspace(0, 2, 30)

    def fun(x):
        return weights @ (x - centre) ** 2

    def equalities(x, xp=jnp):
        return xp.append(xp.tanh(mixes @ x / 5) - 0.1, x @ x - 9)

    limits = [
        {"type": "eq", "fun": lambda x: equalities(x, np)},
        {"type": "ineq", "fun": lambda x: -2 - x[-3:].sum()},
    ]
    best = optimize.minimize(fun, centre / 2, constraints=limits, options={"maxiter": 999}).fun
    options = {"equalities": equalities, "constraints": lambda x: 2 + x[-3:].sum()}
    for key in KEYS:
        result = fracax.hmc_pso(
            fun, [-5] * 30, 5, key=key, gradient=gradient, max_evals=budget, **options
        )
        assert result.violation == 0
        np.testing.assert_allclose(result.fun, best, rtol=1e-3)


@settings(max_examples=30)
@given(SEEDS)
def test_projection_is_the_nearest_feasible_point(seed):
    rng = np.random.default_rng(seed)
    normals, inside, point = rng.normal(size=(12, 5)), rng.normal(size=5), 5 * rng.normal(size=5)
    limits = normals @ inside + rng.uniform(size=12)
    # An equality, and a row that repeats another.
    normals[1], normals[3], limits[3] = -normals[0], 2 * normals[2], 2 * limits[2]
    limits[:2] = normals[:2] @ inside
    nearest, multipliers = jax.jit(project)(point, normals, limits)
    feasible = optimize.LinearConstraint(normals[2:], ub=limits[2:])
    level = optimize.LinearConstraint(normals[:1], limits[0], limits[0])
    expected = optimize.minimize(
        lambda z: np.sum((z - point) ** 2), inside, constraints=[feasible, level], tol=1e-12
    )
    np.testing.assert_allclose(nearest, expected.x, atol=1e-3)
    np.testing.assert_allclose(multipliers @ normals, point - nearest, atol=1e-3)


@pytest.mark.parametrize("dims", [6, 200], ids=["dense", "low rank"])
def test_the_factor_follows_bfgs(dims, x64):
    rng, hessian = np.random.default_rng(0), np.linspace(1, 9, dims)
    factor, expected = bfgs.from_curvatures(jnp.ones(dims)), optimize.BFGS(init_scale=1.0)
    expected.initialize(dims, "inv_hess")
    for whitened in rng.normal(size=(3, dims)):
        step = np.asarray(factor.apply(whitened))
        factor = bfgs.update(factor, whitened, step, hessian * step, most_growth=1)
        expected.update(step, hessian * step)
    vector = rng.normal(size=dims)
    np.testing.assert_allclose(
        factor.apply(factor.whiten(vector)), expected.dot(vector), atol=1e-12
    )


@settings(max_examples=10)
@given(SEEDS)
def test_regression_recovers_a_quadratic(seed):
    rng = np.random.default_rng(seed)
    points, gradient, root = rng.normal(size=(4, 40)), rng.normal(size=4), rng.normal(size=(4, 4))
    heights = gradient @ points + np.sum((root @ points) ** 2, axis=0) / 2
    heights = np.where(np.arange(40) < 35, heights - heights.min(), np.inf)
    model = jax.jit(regression.fit)(points, heights, np.ones(40))
    np.testing.assert_allclose(model.gradient, gradient, atol=5e-3)
    np.testing.assert_allclose(model.hessian, root.T @ root, atol=5e-3)


@given(st.integers(1, 300), st.integers(2, 600))
def test_lanes_fill_a_batch_and_waste_none(dims, pairs):
    lanes = stencil.Lanes(dims, 2 * pairs)
    points, places = lanes.on_line()
    assert len(points) == len(places) == 2 * pairs
    assert points.max() < lanes.line_size
    assert places[points == 0].tolist() == list(range(-1, lanes.head_start))
    assert (lanes.stencil_size - lanes.head_start) % (2 * pairs) == 0


def test_a_budget_too_short_for_differences_goes_to_the_others():
    dims = 500
    result = fracax.hmc_pso(sphere, [-5] * dims, 5, key=KEY, args=(2.0,), max_evals=2 * dims)
    alone = fracax.hmc_pso(
        sphere, [-5] * dims, 5, key=KEY, args=(2.0,), max_evals=2 * dims, swarm=False
    )
    assert result.fun < 1.3 * alone.fun


def test_a_large_batch_runs_descents_side_by_side():
    """The deepest of 40 wells draws about one start in 40, and no trend leads to it."""
    centres = np.random.default_rng(0).uniform(-4, 4, (40, 10))
    floors = np.r_[0, np.linspace(1, 2, 39)]

    def solve(key):
        def wells(x):
            return jnp.min(floors + jnp.log1p(jnp.sum((x - centres) ** 2, axis=1)))

        options = {"popsize": 1024, "max_evals": 150 * 1024, "target": 1e-3}
        return fracax.hmc_pso(wells, [-5] * 10, 5, key=key, **options).success

    assert sum(solve(key) for key in jax.random.split(KEY, 8)) >= 7


@pytest.mark.parametrize("dims", [4, 12])
def test_a_descent_leaves_ripples_to_the_others(dims):
    name = "model" if dims == 4 else "differences"

    def share(key):
        def step(state, _):
            points, has_turn = stepwise.ask(state), state.search.seats[name].has_turn
            values = jnp.sum(0.01 * points**2 + jnp.cos(40 * points + points[:, :1]), axis=1)
            return stepwise.tell(state, points, values), has_turn

        return jax.lax.scan(step, stepwise.init([-4] * dims, 6, key=key), length=60)[1].mean()

    assert np.median(jax.vmap(share)(jax.random.split(KEY, 9))) < 0.4
