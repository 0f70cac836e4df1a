"""Numbers that float32 or int32 would ruin give the right answer, or an error."""

import math
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import Bounds

import fracax
from fracax import Status, stepwise
from fracax.solver.problem import rounding
from tests.solver.objectives import KEY, sphere

RNG = np.random.default_rng(0)
TIMES = 2460000 + np.linspace(0, 1, 200)
PEAK = np.exp(-(((TIMES - 2460000.5) / 0.05) ** 2))


def solve(fun, lower=(-5, -5), upper=5, **options):
    return fracax.hmc_pso(fun, lower, upper, key=KEY, **{"max_evals": 1500, **options})


def finish(state, fun):
    while not stepwise.done(state):
        points = stepwise.ask(state)
        state = stepwise.tell(state, points, [fun(x) for x in points])
    return stepwise.result(state)


def misfit(x, times):
    return sphere(jnp.exp(-(((times - 2460000.0 - x[0]) / x[1]) ** 2)), PEAK)


def test_numpy_may_remove_an_offset_first():
    result = solve(misfit, [0, 0.01], 1, args=(TIMES,))
    np.testing.assert_allclose(result.x, [0.5, 0.05], rtol=1e-4)


@pytest.mark.parametrize(
    ("fun", "args", "message"),
    [
        (lambda x, t: sphere(t - x[0]), (TIMES,), r"`args\[0\]` runs from 2460000.0.*offset"),
        (lambda x: sphere(TIMES - x[0]), (), "Data that `fun` reads.*runs from"),
        (
            lambda x, d: sphere(d["t"][:, 0] - x[0]),
            {"t": np.c_[TIMES, PEAK]},
            r"\[0\]\['t'\]` runs",
        ),
        (lambda x, t: sphere(t - x), (np.c_[TIMES, PEAK],), "runs from 2460000.0"),
        (lambda x, t: sphere(t - x[0]), (1_700_000_000 + np.arange(200),), "offset"),
        (lambda x, n: sphere(x * n), (np.array([3_000_000_000]),), r"`args\[0\]` holds 3000000000"),
        (lambda x, n: sphere(x * n[0]), (np.array([3_000_000_000]),), "int32 cannot"),
        (lambda x: sphere(x * np.int64(3_000_000_000)), (), "int32 cannot"),
        (lambda x, n: sphere(x * n), (3_000_000_000,), "too large"),
        (lambda x, a: sphere(x * a), (np.array([1e-50, 2e-50]),), "outside the range.*Rescale"),
        (lambda x, a: sphere(x / a), (np.array([1e50, 2e50]),), "outside the range"),
    ],
)
def test_ruined_data_is_refused(fun, args, message):
    with pytest.raises(ValueError, match=f"{message}.*jax_enable_x64"):
        solve(fun, args=args)


def test_that_data_is_fine_in_float64(x64):
    result = solve(lambda x, t: sphere(t - x[0]), [2460000], 2460001, args=(TIMES,))
    np.testing.assert_allclose(result.x - 2460000, 0.5, atol=1e-6)


@pytest.mark.parametrize(
    "data",
    [
        RNG.normal(size=(1000, 3)) * [1e-9, 1, 1e12],
        101325 + 10 * RNG.normal(size=10**6),
        np.exp(-(np.linspace(-26, 26, 500) ** 2)),
        np.exp(-(np.subtract.outer(np.linspace(0, 9, 50), np.linspace(0, 30, 9)) ** 2)),
        1 - np.exp(-np.linspace(0, 50, 500)),
        np.diff(np.linspace(0, 1, 10**5)),
        np.linspace(6560, 6570, 1000),
        2000 + np.arange(240) / 12,
        1_700_000_000 + 86400 * np.arange(365),
        np.array([np.nan, np.inf, 0.1, 0.1]),
        np.full(9, 2460000.123),
        np.zeros((0, 3)),
    ],
    ids=lambda data: str(data.shape),
)
def test_ordinary_data_is_accepted(data):
    assert rounding._fault(data) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": [1e-46], "upper": 1e-44}, r"too few values between `lower\[0\]` and `upper"),
        ({"lower": [0, 1.7e9 + 10], "upper": [1, 1.7e9 + 50]}, r"too few values.*`lower\[1\]`"),
        ({"lower": [2460000], "upper": 2460001}, "too few values"),
        ({"target": 1e-60}, "`target` is 1e-60, which is 0 in float32"),
    ],
)
def test_ruined_limits_are_refused(options, message):
    with pytest.raises(ValueError, match=f"{message}.*jax_enable_x64"):
        solve(sphere, **options)


@given(st.floats(-1e30, 1e30), st.floats(1e-3, 10), st.sampled_from([-1, 1]))
def test_walls_are_inside_the_bounds_as_typed(lower, width, sign):
    upper = lower + width * max(abs(lower), 1e-30)
    result = solve(lambda x: sign * x[0], [lower], upper)
    assert lower <= result.x.item() <= upper
    wall = np.float32(lower if sign > 0 else upper)
    assert abs(result.x.item() - wall) <= max(abs(np.spacing(wall)), np.finfo(np.float32).tiny)


def test_a_start_on_a_wall_and_a_traced_neighbour():
    def lowest(other, x0):
        return solve(jnp.sum, [0.7, other, 0.3], [1, 1, 0.3], x0=x0).x

    for x in (lowest(0.0, [0.7, 0, 0.3]), jax.jit(lowest)(0.0, np.float32([0.7, 0, 0.3]))):
        assert 0.7 <= x[0].item() < 0.7000001
        assert x[2] == np.float32(0.3)


@pytest.mark.parametrize(
    ("bounds", "call"),
    [
        ([(0, 1), (0, 2), (0, 3)], r"\*zip\(\*bounds\)"),
        (np.array([(0, 1), (0, 2)]), r"\*zip\(\*bounds\)"),
        ({"a": (0, 1)}, r"\{k: b\[0\]"),
        (Bounds([0], [1]), "bounds.lb, bounds.ub"),
    ],
)
def test_both_bounds_in_one_argument(bounds, call):
    with pytest.raises(ValueError, match=rf"hmc_pso\(fun, {call}"):
        fracax.hmc_pso(sphere, bounds, key=KEY)


@pytest.mark.parametrize(
    ("offset", "factor", "target"), [(1e9, 1, None), (0, 1e-42, 1e-60), (0, 1e200, None)]
)
def test_told_values_keep_their_precision(offset, factor, target):
    state = stepwise.init([-5, -5], 5, key=KEY, max_evals=1200, target=target)
    result = finish(state, lambda x: offset + factor * np.sum((x - 1) ** 2))
    np.testing.assert_allclose(result.x, 1, atol=1e-3)
    assert result.success
    assert result.fun == offset + factor * np.sum((result.x - 1) ** 2)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("lower", "upper"), [(0.7, 2), (1.7e9 + 10, 1.7e9 + 50), (1e-46, 1e-44), (1e100, 1e101)]
)
def test_asked_points_are_inside_the_bounds_as_typed(lower, upper):
    state = stepwise.init([lower], upper, key=KEY, max_evals=200)
    assert finish(state, lambda x: math.sqrt(x[0] - lower) + 0 * math.sqrt(upper - x[0])).x == lower


def test_float32_points_may_have_float64_values():
    state = stepwise.init(jnp.full(2, -5.0), 5, key=KEY, max_evals=600)
    result = finish(state, lambda x: 1e9 + np.sum((np.float64(x) - 1) ** 2))
    assert (result.x.dtype, result.fun.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(result.x, 1, atol=1e-3)


def test_masked_and_big_endian_values():
    state = stepwise.init([0, 0], 1, key=KEY)
    values = np.ma.masked_equal([-999, 5, 3, -999, 4, 6], -999)
    for told in (values, list(values), values.filled(9).astype(">f8")):
        assert stepwise.result(stepwise.tell(state, stepwise.ask(state), told)).fun == 3


def test_a_search_moves_between_python_and_scan():
    def generation(state, _=None):
        points = stepwise.ask(state)
        return stepwise.tell(state, points, abs(points).sum(axis=1)), points

    state = generation(stepwise.init([0.7, None], None, x0=[1, 1], scale=1, key=KEY))[0]
    state, asked = jax.lax.scan(generation, state, length=50)
    assert asked.dtype == np.float32
    assert 0.7 <= asked[..., 0].min().item() < 0.7000001
    state, asked = generation(state)
    assert asked.dtype == np.float64
    assert asked[:, 0].min() >= 0.7
    assert stepwise.result(state).nit == 52
    chex.assert_trees_all_equal(pickle.loads(pickle.dumps(state)), state)


def test_a_box_for_float64_alone_is_refused_inside_jit():
    state = stepwise.init([1.7e9 + 10], 1.7e9 + 50, key=KEY)
    for use in (jax.jit(stepwise.ask), lambda state: stepwise.run(state, sphere)):
        with pytest.raises(ValueError, match="too few values"):
            use(state)


def test_points_may_be_told_as_jax_rounded_them():
    state = stepwise.init([0, 0], 1, key=KEY)
    points = jnp.asarray(stepwise.ask(state))
    assert stepwise.result(stepwise.tell(state, points, points[:, 0])).status == Status.RUNNING
