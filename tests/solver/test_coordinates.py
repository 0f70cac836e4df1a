"""Log scales and categories."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fracax
from fracax import stepwise
from tests.solver.objectives import KEY, TRAP

KEYS = jax.random.split(KEY, 8)
LOW, HIGH = 1e-7, 1e3


def solve_each(fun, lower, upper, keys=KEYS, **options):
    return jax.vmap(lambda key: fracax.hmc_pso(fun, lower, upper, key=key, **options))(keys)


@pytest.mark.parametrize(("log", "gradient"), [(None, False), (True, False), (None, True)])
def test_a_wide_range_is_searched_over_its_decades(log, gradient):
    centre = np.logspace(-6, 1, 5)

    def fun(x):
        is_inside = jnp.all((x >= LOW) & (x <= HIGH))
        return jnp.where(is_inside, jnp.sum(jnp.cumsum(jnp.log(x / centre)) ** 2), TRAP)

    result = solve_each(fun, [LOW] * 5, HIGH, log=log, gradient=gradient, max_evals=1500)
    np.testing.assert_allclose(result.x, np.tile(centre, (len(KEYS), 1)), rtol=0.02)


def test_and_on_the_linear_scale_too():
    centre = np.linspace(100, 950, 5)
    result = solve_each(
        lambda x: jnp.sum(jnp.cumsum(x - centre) ** 2), [LOW] * 5, HIGH, max_evals=1500
    )
    np.testing.assert_allclose(result.x, np.tile(centre, (len(KEYS), 1)), rtol=1e-3)


@settings(max_examples=25)
@given(st.floats(-20, 10), st.floats(0.1, 15), st.floats(0.01, 0.99), st.sampled_from([None, True]))
def test_the_start_is_exact_and_points_stay_inside(power, decades, share, log):
    low, x0, high = 10 ** (power + decades * np.array([0, share, 1]))
    state = stepwise.init([low], high, x0=[x0], log=log, key=KEY)
    assert stepwise.ask(state)[0, 0] == x0
    for _ in range(12):
        points = stepwise.ask(state)
        assert ((points >= low) & (points <= high)).all()
        state = stepwise.tell(state, points, np.log(points[:, 0]))
    in_float32 = np.asarray(jax.jit(stepwise.ask)(state), float)
    assert ((in_float32 >= low) & (in_float32 <= high)).all()
    assert stepwise.result(state).x[0] == low


def test_traced_bounds_get_the_same_scales():
    def solve(low):
        return fracax.hmc_pso(
            lambda x: jnp.log(x[0] / 1e-5) ** 2, [low], 1, key=KEY, max_evals=200
        ).x

    np.testing.assert_allclose(jax.vmap(solve)(jnp.array([1e-8, 1e-6])), 1e-5, rtol=1e-2)


def test_whole_numbers_on_a_log_scale():
    options = {"integer": True, "log": True, "max_evals": 1500}
    result = solve_each(
        lambda x: jnp.sum(jnp.log(x / np.r_[1, 7, 300]) ** 2), [1] * 3, 10**5, **options
    )
    np.testing.assert_array_equal(np.median(result.x, axis=0), [1, 7, 300])


def test_a_search_saved_on_a_linear_scale_goes_on(tmp_path):
    box = {"lower": [LOW, -1], "upper": HIGH, "x0": [0.3, 0], "population": [[0.07, 1]], "key": KEY}
    state = stepwise.init(**box, log=False)
    for _ in range(3):
        state = stepwise.tell(state, stepwise.ask(state), stepwise.ask(state).sum(axis=1))
    stepwise.save(tmp_path / "linear", state)
    loaded = stepwise.load(tmp_path / "linear", stepwise.init(**box))
    np.testing.assert_array_equal(stepwise.ask(loaded), stepwise.ask(state))
    with pytest.raises(ValueError, match="`log` scale"):
        stepwise.load(tmp_path / "linear", stepwise.init(**box, log=[True, False]))


def test_categories_beside_numbers():
    """Each category has its own best number, and neighbours say nothing of each other."""
    rng = np.random.default_rng(0)
    costs, centres = jnp.asarray(rng.uniform(size=(3, 9))), jnp.asarray(rng.uniform(-1, 1, (3, 9)))

    def fun(x):
        picks = jnp.arange(3), x[:3].astype(int)
        value = jnp.sum(costs[picks] + 0.1 * (x[3:] - centres[picks]) ** 2)
        return jnp.where(jnp.all(x[:3] % 1 == 0), value, TRAP)

    options = {"categorical": np.arange(6) < 3, "max_evals": 6000}
    keys = jax.random.split(KEY, 101)  # Two in three succeed, so the median of a few is luck.
    result = solve_each(fun, [0] * 3 + [-2] * 3, [8] * 3 + [2] * 3, keys, **options)
    assert np.median(result.fun) == pytest.approx(float(costs.min(axis=1).sum()), abs=1e-4)


def test_categories_have_no_order():
    """Apart from the best, all are drawn alike, whether near it or at an end."""

    def step(state, _):
        points = stepwise.ask(state)
        return stepwise.tell(state, points, (points[:, 0] != 3).astype(float)), points

    state = stepwise.init([0], 9, categorical=True, key=KEY)
    state, points = jax.lax.scan(step, state, length=2000)
    counts = np.delete(np.bincount(np.ravel(points).astype(int)), 3)
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.15)
    assert stepwise.result(stepwise.run(state, lambda x: (x[0] != 3) * 1.0)).success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": [False, True]}, r"`x\[1\]` has a log scale.*positive"),
        ({"log": [2, 0]}, "True, False or None"),
        ({"log": [True, False], "categorical": True}, "both categorical and `log`"),
        ({"categorical": True, "adapt": False}, "needs `adapt=True`"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        stepwise.init([1, 0], 5, key=KEY, **options)
