"""Derivatives of solutions, beside closed forms and finite differences."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from fracax import hmc_pso, least_squares
from tests.solver.objectives import KEY


def solve(fun, lower=(-5, -5), upper=5, **options):
    return hmc_pso(fun, lower, upper, **{"key": KEY, "max_evals": 4000} | options)


def bowl(x, centre):
    return jnp.sum((x - centre) ** 2) + jnp.sum(centre**2)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("closed_over", [True, False])
def test_outside_jit(jacobian, closed_over):
    def answer(centre):
        result = solve(lambda x: bowl(x, centre)) if closed_over else solve(bowl, args=(centre,))
        return result.x, result.fun

    dx, dfun = jacobian(answer)(jnp.array([1.0, 7.0]))
    np.testing.assert_allclose(dx, [[1, 0], [0, 0]], atol=1e-5)
    np.testing.assert_allclose(dfun, [2, 18], atol=2e-2)


@jax.jit
def box_jacobians(matrix, centre, lower, upper):
    def answer(*inputs):
        result = solve(lambda x: (x - inputs[0]) @ matrix @ (x - inputs[0]), *inputs[1:])
        return jnp.append(result.x, result.fun)

    return jnp.hstack(jax.jacrev(answer, (0, 1, 2))(centre, lower, upper))


@settings(max_examples=25)
@given(st.integers(0, 2**30))
def test_a_quadratic_in_a_box_equals_differences_of_scipy(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(6, 3))
    inputs = np.r_[rng.normal(0, 2, 3), rng.uniform(-2, -1, 3), rng.uniform(1, 2, 3)]

    def exact(inputs):
        centre, *box = inputs.reshape(3, 3)
        found = scipy.optimize.lsq_linear(root, root @ centre, box, method="bvls", tol=1e-14)
        return np.append(found.x, 2 * found.cost)

    expected = (
        np.transpose([exact(inputs + h) - exact(inputs - h) for h in 1e-6 * np.eye(9)]) / 2e-6
    )
    ours = box_jacobians(root.T @ root, *inputs.reshape(3, 3))
    np.testing.assert_allclose(ours[:3], expected[:3], atol=1e-3)
    np.testing.assert_allclose(ours[3], expected[3], atol=0.05)


@pytest.mark.parametrize("kind", ["constraints", "equalities"])
def test_a_line_on_a_circle(kind):
    """The point is `-radius * c / |c|`. The objective has no curvature of its own."""

    def answer(c, radius):
        result = solve(lambda x: c @ x, **{kind: lambda x: x @ x - radius**2})
        return jnp.append(result.x, result.fun)

    def exact(c, radius):
        return jnp.append(-radius * c / jnp.linalg.norm(c), -radius * jnp.linalg.norm(c))

    inputs = jnp.array([[3.0, 4.0], [-1.0, 0.5]]), jnp.array([2.0, 1.0])
    ours, expected = (jax.jit(jax.vmap(jax.jacfwd(f, (0, 1))))(*inputs) for f in (answer, exact))
    np.testing.assert_allclose(ours[0], expected[0], atol=1e-2)
    np.testing.assert_allclose(ours[1], expected[1], atol=1e-2)


def test_log_scales_fixed_and_whole_coordinates_and_a_near_wall():
    def answer(c):
        def fun(x):
            return jnp.log(x[0] / c) ** 2 + (x[1] - x[2] * c) ** 2 + (x[2] - 2.2) ** 2 + x[3] * x[1]

        lower, upper = [1e-6, 0.0199, 0, c / 100], [1e3, 5, 5, c / 100]
        return solve(fun, lower, upper, integer=[False, False, True, False], max_evals=30_000).x

    np.testing.assert_allclose(jax.jit(jax.jacfwd(answer))(0.02), [1, 1.995, 0, 0.01], atol=5e-3)


def test_second_derivatives():
    def answer(c):
        return solve(lambda x: jnp.sum(jnp.exp(x) - c * x)).x[0]

    np.testing.assert_allclose(jax.jit(jax.grad(jax.grad(answer)))(2.0), -1 / 4, rtol=1e-2)


def test_nan_where_there_is_none_and_no_harm_to_the_others():
    def answer(c, weights, max_evals):
        def fun(x):
            return weights @ jnp.array([(x.sum() - c) ** 2, (x[0] - c) ** 2, jnp.abs(x[0] - c)])

        return solve(fun, max_evals=max_evals)

    # Regular, singular, at a kink, and unfinished.
    cases = jnp.array([[1.0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 0]]), jnp.array([4000] * 3 + [6])
    result, change = jax.jit(
        lambda c: jax.jvp(lambda c: jax.vmap(answer, (None, 0, 0))(c, *cases), (c,), (1.0,))
    )(1.0)
    assert result.success.tolist() == [True, True, True, False]
    np.testing.assert_allclose(change.x[:, 0], [1, np.nan, np.nan, np.nan], rtol=1e-4)
    np.testing.assert_allclose(change.fun, [0, 0, np.nan, np.nan], atol=1e-3)
    assert np.isnan(change.violation).all()

    def total(c, counts):
        return jnp.where(counts, jax.vmap(answer, (None, 0, 0))(c, *cases).x[:, 0], 0).sum()

    gradient = jax.jit(jax.grad(total))
    np.testing.assert_allclose(gradient(1.0, np.arange(4) < 1), 1, rtol=1e-4)
    assert np.isnan(gradient(1.0, np.arange(4) < 2))


def test_a_function_with_only_forward_mode():
    def answer(c):
        def fun(x):
            _, root = jax.lax.while_loop(
                lambda s: s[0] < 9, lambda s: (s[0] + 1, (s[1] + c / s[1]) / 2), (0, c)
            )
            return jnp.sum((x - root) ** 2)

        return solve(fun).x[0]

    np.testing.assert_allclose(jax.jit(jax.grad(answer))(4.0), 0.25, rtol=1e-3)


def test_a_fit_of_an_ode_in_its_data():
    t = np.linspace(0.5, 3, 6)

    def rate(y):
        def residuals(k):
            term, saved = diffrax.ODETerm(lambda t, y, k: -k * y), diffrax.SaveAt(ts=t)
            path = diffrax.diffeqsolve(
                term, diffrax.Heun(), 0, 3, 0.02, 1.0, k, saveat=saved, max_steps=160
            )
            return path.ys - y

        return least_squares(residuals, 0, 5, key=KEY, max_evals=200).x

    def exact(y):
        return scipy.optimize.brentq(lambda k: (np.exp(-k * t) - y) @ (t * np.exp(-k * t)), 0, 5)

    y = np.exp(-t) + 0.05 * np.random.default_rng(0).normal(size=6)
    expected = scipy.optimize.approx_fprime(y, exact, 1e-6)
    np.testing.assert_allclose(jax.jit(jax.grad(rate))(y), expected, rtol=1e-2)
