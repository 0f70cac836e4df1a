"""`least_squares` beside SciPy's `curve_fit`, and closed forms."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fits import spectra
from fracax import Mark, Status, least_squares
from tests.solver.objectives import KEY

T = np.linspace(0, 4, 40)
Y = 3 * np.exp(-1.3 * T) + 0.5 + 0.05 * np.random.default_rng(0).normal(size=40)


def curve(t, height, rate, offset, xp=np):
    return height * xp.exp(-rate * t) + offset


def decay(x, y=Y):
    return (curve(T, *x, jnp) - y) / 0.05


def reference(y=Y, **options):
    x, cov = scipy.optimize.curve_fit(curve, T, y, [3, 1, 0.5], np.full(40, 0.05), **options)
    return x, cov


def fit(residuals=decay, lower=(-10, 0, -10), upper=10, **options):
    return least_squares(residuals, lower, upper, **{"key": KEY, "max_evals": 1000} | options)


def assert_like_scipy(result, rtol, y=Y, **options):
    x, cov = reference(y, **options)
    assert result.success
    np.testing.assert_allclose(result.x, x, atol=2e-2 * np.diag(cov).min() ** 0.5)
    np.testing.assert_allclose(result.stderr, np.diag(cov) ** 0.5, rtol=rtol)
    np.testing.assert_allclose(result.cov, cov, rtol=10 * rtol)


@settings(max_examples=20)
@given(st.integers(0, 2**30), st.floats(0.5, 3), st.booleans())
def test_it_equals_curve_fit(seed, rate, absolute_sigma):
    y = np.random.default_rng(seed).normal(curve(T, 3, rate, 0.5), 0.05)
    result = fit(args=(y,), absolute_sigma=absolute_sigma, key=jax.random.key(seed))
    assert_like_scipy(result, 1e-3, y, absolute_sigma=absolute_sigma)
    assert result.nfev + result.njev <= 1000
    assert result.hits > 5
    assert result.dof == 37


def test_the_sum_and_a_bound_that_holds_a_parameter():
    result = fit(upper=[10, 1.1, 10])
    x, cov = reference(bounds=([-10, 0, -10], [10, 1.1, 10]))
    assert result.success
    assert result.marks.tolist() == [Mark.FREE, Mark.AT_BOUND, Mark.FREE]
    np.testing.assert_allclose(result.x, x, rtol=1e-3)
    np.testing.assert_allclose(result.fun, np.sum(decay(x) ** 2), rtol=1e-4)
    np.testing.assert_allclose(result.stderr, np.diag(cov) ** 0.5 * [1, np.nan, 1], rtol=1e-2)


def test_a_fixed_parameter_costs_no_degree_of_freedom():
    result = fit(lower=(-10, 0, 0.5), upper=(10, 10, 0.5))
    _, cov = scipy.optimize.curve_fit(lambda t, a, k: curve(t, a, k, 0.5), T, Y)
    assert (result.marks[2], result.dof) == (Mark.FIXED, 38)
    np.testing.assert_allclose(result.stderr, [*np.diag(cov) ** 0.5, np.nan], rtol=1e-3)


@pytest.mark.parametrize("gradient", [True, False])
def test_what_the_data_do_not_determine_is_marked(gradient):
    def residuals(p):
        return decay([p["a"] * p["b"], p["rate"], p["offset"]]) + 0 * p["unused"]

    box = dict.fromkeys(["a", "b", "offset", "rate", "unused"], 5)
    result = fit(residuals, 0, box, gradient=gradient, absolute_sigma=True)
    assert [result.marks[name] == Mark.UNIDENTIFIABLE for name in box] == [1, 1, 0, 0, 1]
    assert result.stderr["a"] == result.stderr["unused"] == np.inf
    cov = reference(absolute_sigma=True)[1]
    np.testing.assert_allclose(result.stderr["rate"], cov[1, 1] ** 0.5, rtol=1e-2)
    lines = str(result).splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["parameter", *box]
    assert lines[3].endswith("not identifiable")
    assert lines[6].split()[1:] == [f"{result.x['rate']:.3f}", f"{result.stderr['rate']:.3f}"]


def in_numpy(x, seen):
    def host(x):
        seen.append(np.array(x))
        return np.float32((curve(T, *x.astype(float)) - Y) / 0.05)

    return jax.pure_callback(host, jnp.zeros(40), x, vmap_method="sequential")


def test_a_function_with_no_derivative_is_counted_and_stays_in_the_box():
    seen = []
    result = fit(lambda x: in_numpy(x, seen), upper=[10, 2, 10])
    assert_like_scipy(result, 1e-2)
    assert (result.njev, result.nfev) == (0, len(seen))
    assert 900 < len(seen) <= 1000
    assert np.all((np.array(seen) >= [-10, 0, -10]) & (np.array(seen) <= [10, 2, 10]))


def test_diffrax_in_reverse_mode_where_part_of_the_box_fails():
    def residuals(x):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, x: -x[1] * (y - x[2])),
            diffrax.Tsit5(),
            *(0, 4, None, x[0] + x[2], x),
            saveat=diffrax.SaveAt(ts=T),
            stepsize_controller=diffrax.PIDController(1e-5, 1e-6),
            max_steps=24,
            throw=False,
        )
        return (solution.ys - Y) / 0.05

    assert np.isinf(residuals(jnp.array([3.0, 40, 0]))).any()
    result = fit(residuals, upper=[10, 50, 10], max_evals=400)
    assert_like_scipy(result, 1e-2)
    assert result.njev > 100


def test_an_implicit_solver_of_diffrax():
    """Its linear solves hold jaxprs that have no constants yet."""

    def residuals(rate):
        term, steps = diffrax.ODETerm(lambda t, y, k: -k * y), diffrax.PIDController(1e-4, 1e-6)
        options = {"stepsize_controller": steps, "adjoint": diffrax.ForwardMode(), "throw": False}
        return (
            diffrax.diffeqsolve(term, diffrax.Kvaerno3(), 0, 1, None, 1.0, rate, **options).ys - 0.2
        )

    np.testing.assert_allclose(fit(residuals, 0, 5, max_evals=100).x, np.log(5), rtol=1e-3)


def test_constraints():
    """With `height + offset = 3.4` the reference has two parameters."""
    result = fit(equalities=lambda x: x[0] + x[2] - 3.4, constraints=lambda x: x[1] - 5)
    x, cov = scipy.optimize.curve_fit(lambda t, a, k: curve(t, a, k, 3.4 - a), T, Y)
    assert result.success
    np.testing.assert_allclose(result.x, [*x, 3.4 - x[0]], rtol=1e-3)
    np.testing.assert_allclose(result.stderr, np.diag(cov)[[0, 1, 0]] ** 0.5, rtol=1e-2)
    held = fit(equalities=lambda x: x[0] + x[2] - 3.4, constraints=lambda x: x[1] - 1)
    assert held.marks.tolist() == [Mark.FREE, Mark.AT_BOUND, Mark.FREE]
    np.testing.assert_allclose(held.x[1], 1, rtol=1e-4)


def test_whole_parameters_and_complex_residuals():
    def residuals(x):
        return x[0] * jnp.exp(1j * x[1] * T) - 2.5 * np.exp(7j * T)

    result = fit(residuals, [0, 0], [10, 20], integer=[False, True])
    np.testing.assert_allclose(result.x, [2.5, 7], rtol=1e-5)
    assert (result.marks.tolist(), result.dof) == ([Mark.FREE, Mark.FIXED], 79)


def test_steps_are_left_to_the_other_participants():
    result = fit(
        lambda x: jnp.floor(10 * x) - np.array([31, -47, 5]), -10, [10] * 3, max_evals=5000
    )
    assert result.fun == 0
    assert np.all(result.marks == Mark.UNIDENTIFIABLE)


def test_many_spectra_with_no_guess_and_one_that_fails():
    (truths, data), box = spectra.simulate(60, 7), spectra.BOXES["wide"]
    best = np.array([spectra.scipy_fit(*pair, box)[0] for pair in zip(truths, data, strict=True)])
    data[0] = np.nan
    solve = jax.vmap(
        lambda key, y: fit(spectra.residuals, *box, key=key, args=(y,), max_evals=2000)
    )
    result = jax.jit(solve)(jax.random.split(KEY, 60), data)
    assert np.sum(result.fun < best + 1) >= 57
    assert (result.status[0], result.hits[0]) == (Status.NO_FINITE_VALUE, 0)
    assert np.isnan(result.stderr[0]).all()
    assert "59 of 60" in str(result) or "58 of 60" in str(result)


def test_a_jacobian_that_the_normal_equations_would_lose():
    """A polynomial, whose condition of 2e4 has a square that float32 cannot hold."""
    powers = np.vander(T / 4, 7)
    y = powers @ np.arange(7.0) + 1e-3 * np.random.default_rng(0).normal(size=40)
    result = fit(lambda x: powers @ x - y, [-100] * 7, 100)
    x, (total,), *_ = np.linalg.lstsq(powers, y)
    stderr = (np.diag(np.linalg.inv(powers.T @ powers)) * total / 33) ** 0.5
    np.testing.assert_array_less(abs(result.x - x), 0.05 * stderr)
    np.testing.assert_allclose(result.stderr, stderr, rtol=2e-2)


def test_a_million_residuals_take_a_few_jacobians_of_memory():
    def solve(t, y):
        return fit(lambda x: curve(t, *x, jnp) - y, max_evals=100, x0=[1, 1, 1])

    t = np.linspace(0, 4, 10**6, dtype=np.float32)
    y = np.float32(np.random.default_rng(0).normal(curve(t, 3, 1.3, 0.5), 0.05))
    compiled = jax.jit(solve).lower(t, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * (4 * 10**6 * (3 + 1))
    result, (x, cov) = (
        compiled(t, y),
        scipy.optimize.curve_fit(curve, t.astype(float), y, [1, 1, 1]),
    )
    np.testing.assert_array_less(abs(result.x - x), 0.1 * np.diag(cov) ** 0.5)
    np.testing.assert_allclose(result.stderr, np.diag(cov) ** 0.5, rtol=1e-2)


def test_random_residuals_have_no_error_bars():
    def residuals(x, key):
        return x - 2 + 0.01 * jax.random.normal(key, (2,))

    result = fit(residuals, [-5, -5], 5, stochastic=True)
    np.testing.assert_allclose(result.x, 2, atol=0.05)
    assert np.all(result.marks == Mark.UNKNOWN)


@pytest.mark.parametrize(
    ("residuals", "options", "error", "message"),
    [
        (lambda x: x[:0], {}, ValueError, "no numbers"),
        (lambda x: np.exp(x), {}, TypeError, "pure_callback"),
        (lambda x: jnp.tile(x, 10**8), {}, ValueError, "pass the limit"),
        (decay, {"max_evals": 8}, ValueError, "needs at least 12"),
        (decay, {"sigma": 1}, TypeError, "no option `sigma`"),
        (None, {}, TypeError, "`residuals` must be a function"),
    ],
)
def test_bad_input(residuals, options, error, message):
    with pytest.raises(error, match=message):
        fit(residuals, **options)


def test_an_open_box_a_history_and_a_callback_that_stops():
    seen = []

    def watch(result):
        seen.append(result)
        return bool(result.hits > 1)

    options = {"x0": [1, 1, 1], "scale": 1, "history": 4, "callback": watch, "max_evals": 10**6}
    result = fit(decay, None, None, **options)
    assert_like_scipy(result, 1e-3)
    assert result.status == Status.INTERRUPTED
    assert seen[0].fun <= np.sum(decay([1, 1, 1]) ** 2)
    assert result.history.nfev[0] > 0


def test_float32_parameters_under_x64_on_a_mesh(x64):
    lower, mesh = np.float32([-10, 0, -10]), jax.make_mesh((2,), ("points",))
    result = fit(decay, lower, mesh=mesh)
    assert (result.x.dtype, result.cov.dtype) == (np.float32, np.float64)
    assert_like_scipy(result, 1e-3)
