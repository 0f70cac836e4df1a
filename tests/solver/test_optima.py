"""`hits` and `optima`, on functions whose minima are known."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from fracax import stepwise
from tests.solver.objectives import KEY

HIMMELBLAU = [[-3.77931, -3.283186], [-2.805118, 3.131312], [3, 2], [3.584428, -1.848126]]
# The two minima of x^4 - 16 x^2 + 5 x.
WELLS = np.sort(np.roots([4, 0, -32, 5]))[[0, 2]]


def himmelblau(x):
    return jnp.array([x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7])


def wells(x):
    return np.array([1, 1.1, 1.3]) @ (x**4 - 16 * x**2 + 5 * x)


def solve_with_minimize(function, **options):
    def plain(x):
        return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2

    return fracax.minimize(plain, [(-5, 5)] * 2, max_evals=12_000, **options)


def solve_stepwise(function, **options):
    state = stepwise.init([-5, -5], 5, key=KEY, **options)
    return stepwise.result(stepwise.run(state, lambda x: jnp.sum(function(x) ** 2)))


@pytest.mark.parametrize(
    "solve",
    [
        lambda f, **options: fracax.least_squares(f, [-5, -5], 5, key=KEY, **options),
        solve_stepwise,
        solve_with_minimize,
    ],
)
def test_all_four_minima_and_no_fifth(solve):
    result = solve(himmelblau, optima=5)
    x, fun, hits = map(np.asarray, result.optima)
    np.testing.assert_allclose(sorted(x[:4].tolist()), HIMMELBLAU, atol=1e-3)
    np.testing.assert_array_equal(x[0], result.x)
    assert (hits[0], fun[0]) == (result.hits, result.fun)
    assert hits[:4].min() >= 1
    assert (hits[4], fun[4], np.isnan(x[4]).all()) == (0, np.inf, True)


@pytest.mark.parametrize("popsize", [None, 64])
def test_the_best_few_of_many_in_order(popsize):
    corners = np.array(list(itertools.product(WELLS, repeat=3)))
    expected = corners[np.argsort([wells(x) for x in corners])][:5]

    def solve(key):
        return fracax.hmc_pso(wells, [-5] * 3, 5, key=key, optima=5, popsize=popsize).optima

    optima = jax.vmap(solve)(jax.random.split(KEY, 4))
    np.testing.assert_allclose(optima.x, np.broadcast_to(expected, (4, 5, 3)), atol=5e-3)
    np.testing.assert_allclose(optima.fun, jax.vmap(jax.vmap(wells))(optima.x), rtol=1e-5)


def test_descents_that_stop_short_side_by_side_are_no_optimum():
    def solve(key):
        return fracax.hmc_pso(lambda x: x**4 - 16 * x**2 + 5 * x, -5, 5, key=key, optima=3).optima

    optima = jax.lax.map(solve, jax.random.split(KEY, 40))
    np.testing.assert_allclose(optima.x, np.broadcast_to([*WELLS, np.nan], (40, 3)), atol=5e-3)


def test_a_kink_or_a_flat_bottom_is_one_optimum():
    def solve(key, power):
        def bowl(x):
            return jnp.sum(jnp.abs(jnp.array([x[0] + x[1], 30 * (x[0] - x[1])])) ** power)

        return fracax.hmc_pso(bowl, [-4, -4], 5, key=key, optima=3, max_evals=20_000).optima

    optima = jax.vmap(solve)(jax.random.split(KEY, 6), jnp.array([1.0, 1, 2, 2, 4, 4]))
    assert np.isinf(optima.fun[:, 1:]).all()


def test_hits_follow_the_size_of_the_basin_and_the_budget():
    def solve(key, width, max_evals):
        def pit(x):
            return 1 + jnp.minimum(jnp.sum((x + 1) ** 2) + 1, jnp.sum((x - 2) ** 2) / width**2)

        return fracax.hmc_pso(pit, [-5, -5], 5, key=key, max_evals=max_evals)

    solve = jax.jit(jax.vmap(solve, (0, None, None)))
    keys = jax.random.split(KEY, 8)
    wide, narrow, short = solve(keys, 10, 30_000), solve(keys, 0.1, 30_000), solve(keys, 10, 12)
    np.testing.assert_allclose([wide.x, narrow.x], 2, atol=1e-2)
    assert np.all(short.hits == 0)
    assert wide.hits.min() > 2 * narrow.hits.max() > 0


def test_a_checkpoint_keeps_them(tmp_path):
    like = stepwise.init([-5, -5], 5, key=KEY, optima=5)
    state = stepwise.run(like, lambda x: jnp.sum(himmelblau(x) ** 2))
    stepwise.save(tmp_path / "search", state)
    loaded = stepwise.result(stepwise.load(tmp_path / "search", like))
    np.testing.assert_array_equal(loaded.optima.hits, stepwise.result(state).optima.hits)
    with pytest.raises(ValueError, match="`optima` was 5"):
        stepwise.load(tmp_path / "search", stepwise.init([-5, -5], 5, key=KEY))


@pytest.mark.parametrize(
    "options", [{"adapt": False}, {"stochastic": True}, {"optima": 10**6}, {"optima": -1}]
)
def test_refused(options):
    with pytest.raises(ValueError, match="`optima`"):
        stepwise.init([-5, -5], 5, key=KEY, **{"optima": 2} | options)
