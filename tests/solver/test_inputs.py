"""Input as people type it gives the same result, and bad input a clear error."""

import dataclasses
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import fracax
from fracax import Status
from tests.solver.objectives import KEY, both_modes, sphere


def solve(lower, upper, fun=sphere, key=KEY, **options):
    return fracax.hmc_pso(fun, lower, upper, key=key, **{"max_evals": 2000, **options})


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        ([-1, -1], [2, 2]),
        ((-1.0, -1), (2, 2.0)),
        (np.array([-1, -1]), np.array([2.0, 2.0])),
        (-1, [2, 2]),
        ([np.float32(-1), jnp.array(-1)], np.uint8(2)),
        (jnp.full(2, -1, jnp.bfloat16), np.full(2, 2, np.float16)),
    ],
)
def test_spellings_of_bounds(lower, upper):
    expected = solve(jnp.array([-1.0, -1.0]), jnp.array([2.0, 2.0]))
    chex.assert_trees_all_equal(solve(lower, upper), expected)


def test_scalars_beside_a_start():
    chex.assert_trees_all_equal(solve(-1, 2, x0=[1, 1]), solve([-1, -1], [2, 2], x0=jnp.ones(2)))


def test_budget_as_a_float():
    chex.assert_trees_all_equal(solve([-1, -1], 2, max_evals=2e3), solve([-1, -1], 2))


def test_lists_passed_through_jit():
    jitted = jax.jit(solve)([-1, -1], [2, 2])
    assert jitted.x.shape == (2,)
    assert jitted.fun < 1e-10


@both_modes
@pytest.mark.parametrize("shape", [(), (1,), (2, 1)])
def test_shapes(adapt, shape):
    result = solve(np.full(shape, -1), 2, args=(0.5,), adapt=adapt, max_evals=6000)
    assert result.x.shape == shape
    np.testing.assert_allclose(result.x, 0.5, atol=1e-3)


@both_modes
def test_pytrees_with_scalar_and_open_bounds(adapt):
    def fun(x):
        return sphere(x["w"], 7.0) + sphere(x["rest"]["rate"], -3.0)

    result = solve(
        {"w": None, "rest": 0},
        None,
        fun,
        x0={"w": [5, 6], "rest": {"rate": 1}},
        scale=1,
        adapt=adapt,
        max_evals=20_000,
    )
    chex.assert_trees_all_close(result.x, {"w": np.full(2, 7), "rest": {"rate": 0}}, atol=1e-2)


def test_optimum_far_beyond_the_scale():
    result = solve([0, None], None, x0=[1, 1], scale=1e-3, args=(1e4,), max_evals=5000)
    np.testing.assert_allclose(result.x, 1e4, rtol=1e-5)


@both_modes
def test_flax_state(adapt):
    graph, weights = nnx.split(nnx.Linear(2, 1, rngs=nnx.Rngs(0)))
    inputs = jax.random.normal(KEY, (16, 2))

    def loss(weights):
        return jnp.mean((nnx.merge(graph, weights)(inputs)[:, 0] - inputs[:, 0] - 0.5) ** 2)

    model = nnx.merge(graph, solve(-2, 2, loss, x0=weights, adapt=adapt, max_evals=20_000).x)
    np.testing.assert_allclose(model.kernel[:, 0], [1, 0], atol=1e-2)
    np.testing.assert_allclose(model.bias[...], 0.5, atol=1e-2)


def test_dtype_follows_the_arrays(x64):
    assert solve([-1, -1], 2).x.dtype == jnp.float64
    assert (
        solve(np.full(2, -1.0), 2.0, x0=jnp.ones(2, jnp.float32), gradient=True).x.dtype
        == jnp.float32
    )


def test_args_may_hold_anything():
    def fun(x, name, settings, function):
        return function(x - settings[name]) if settings["on"] else 0.0

    result = solve([-1, -1], 2, fun, args=("centre", {"centre": 0.5, "on": True}, sphere))
    np.testing.assert_allclose(result.x, 0.5, atol=1e-3)


def test_a_single_argument_needs_no_tuple():
    np.testing.assert_allclose(solve([-1, -1], 2, args=np.array([0.5, 1])).x, [0.5, 1], atol=1e-3)


def test_a_mutable_objective_is_never_stale():
    @dataclasses.dataclass
    class Bowl:
        centre: float

        def __call__(self, x):
            return sphere(x, self.centre)

    bowl = Bowl(0.0)
    solve([-1], 2, bowl)
    bowl.centre = 1.0
    np.testing.assert_allclose(solve([-1], 2, bowl).x, 1, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lower": [0, 3]}, ValueError, r"`lower\[1\]` exceeds `upper\[1\]`"),
        (
            {"lower": {"a": 0, "b": [0, np.nan]}, "upper": 1},
            ValueError,
            r"`lower\['b'\]\[1\]` is nan",
        ),
        ({"upper": [1, np.nan]}, ValueError, r"`upper\[1\]` is nan"),
        ({"lower": {"w": [0, 0]}, "upper": {"w": [1, 1, 1]}}, ValueError, r"\['w'\]` has shape"),
        ({"lower": {"a": 0}, "upper": {"b": 1}}, ValueError, "has the structure"),
        ({"upper": [1, np.inf]}, ValueError, r"`upper\[1\]` is missing.*`x0` and a `scale`"),
        ({"upper": [1, 1e300]}, ValueError, "infinite in float32"),
        ({"lower": None, "upper": None}, ValueError, "`lower` is missing"),
        ({"upper": None, "x0": [1, 1]}, ValueError, r"`upper\[0\]` is missing"),
        ({"lower": ["0", "0"]}, TypeError, "`lower` must be an array of real numbers"),
        ({"lower": [[0, 0], [0]]}, TypeError, "`lower` must be an array of real numbers"),
        ({"lower": [], "upper": []}, ValueError, "no coordinates"),
        ({"scale": 1}, ValueError, "needs an `x0`"),
        ({"x0": [0, 0], "scale": [1, 0]}, ValueError, r"`scale\[1\]` must be positive"),
        ({"x0": [0, 2]}, ValueError, r"`x0` is outside the bounds, or NaN, at `x\[1\]`"),
        ({"x0": [[0, 0], [1, 1]]}, ValueError, "has shape"),
        ({"population": [[0, 0], [-1, 0]]}, ValueError, r"`population` is outside.*`x\[0\]`"),
        ({"population": 0.5}, ValueError, "leading axis"),
        ({"upper": [1, 2**24 + 1], "integer": True}, ValueError, r"`x\[1\]` pass.*skips integers"),
        (
            {"lower": 0.2, "upper": [2, 0.8], "integer": True},
            ValueError,
            r"`x\[1\]` hold no integer",
        ),
        ({"integer": [0, 2]}, ValueError, "True or False"),
        ({"integer": True, "x0": [0, 0.5]}, ValueError, "whole number"),
        ({"max_evals": 3}, ValueError, "`max_evals` is 3, but this search needs at least"),
        ({"max_evals": 199, "adapt": False}, ValueError, "at least 200"),
        ({"max_evals": 1e10}, ValueError, "past the limit"),
        ({"target": np.nan}, ValueError, "`target` is NaN"),
        ({"target": [0, 1]}, ValueError, "`target` must be a scalar"),
        ({"popsize": 7}, ValueError, "must be even"),
        ({"popsize": 7.5}, TypeError, "whole number"),
        ({"history": True}, TypeError, "a count, not a switch"),
        ({"step_size": 0.1}, ValueError, "only with `adapt=False`"),
        ({"step_size": 0, "adapt": False}, ValueError, "positive"),
        ({"hmc": False, "swarm": False}, ValueError, "`swarm=False` needs"),
        ({"gradient": True, "stochastic": True}, ValueError, "deterministic"),
        ({"key": 0}, TypeError, "one JAX key"),
        ({"key": jax.random.split(KEY)}, TypeError, "jax.vmap"),
        ({"fun": "sphere"}, TypeError, "`fun` must be a function"),
        ({"fun": lambda x: x**2}, ValueError, "must return a scalar.*jnp.sum"),
        ({"fun": lambda x: None}, TypeError, "returned None"),
        ({"fun": lambda x: x[0] * 1j}, TypeError, "complex"),
        ({"fun": lambda x: np.linalg.norm(x)}, TypeError, "cannot trace `fun`.*stepwise"),
        ({"fun": lambda x: 1 if x[0] > 0 else 0}, TypeError, "cannot trace `fun`"),
        ({"constraints": lambda x: x > 0}, TypeError, "gave booleans"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        solve(**{"lower": [0, 0], "upper": [1, 1], **options})


@pytest.mark.parametrize(
    "options",
    [{"popsize": 10**9}, {"history": 10**9}, {"upper": np.broadcast_to(np.float32(1), 10**11)}],
)
def test_too_large_is_refused_before_allocating(options):
    with pytest.raises(ValueError, match="pass the limit"):
        solve(**{"lower": 0, "upper": [1, 1], **options})


def test_concrete_bounds_raise_under_jit():
    with pytest.raises(ValueError, match="exceeds"):
        jax.jit(lambda key: solve([1, 1], [0, 0], key=key))(KEY)


@both_modes
def test_bad_traced_input_fails_alone(adapt):
    lower = jnp.array([-1, 3, np.nan, -np.inf, -1, -1])
    x0 = jnp.array([1.0, 1, 1, 1, 9, 1])
    budget = jnp.array([40_000] * 5 + [1])
    result = jax.vmap(lambda low, x, n: solve(low, 2, x0=x, max_evals=n, adapt=adapt))(
        lower, x0, budget
    )
    np.testing.assert_array_equal(result.status, [Status.BUDGET_SPENT] + [Status.INVALID_INPUT] * 5)
    np.testing.assert_array_equal(result.success, [True] + [False] * 5)
    np.testing.assert_array_equal(result.nfev[1:], 0)
    assert np.isnan(result.x[1:]).all()
    assert result.fun[0] < 1e-8
    assert "5 of 6" in result.message


def test_import_has_no_side_effects(tmp_path):
    program = """
import logging, os, sys, jax, optax
def snapshot():
    return dict(jax.config.values), dict(os.environ), logging.root.handlers[:], logging.root.level
before = snapshot()
import fracax
assert snapshot() == before
assert not {"flax", "torch", "matplotlib", "tqdm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # Fails if a backend has started.
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())
