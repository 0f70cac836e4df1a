"""The factor's values and derivatives."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, special

import fracax
from fracax.fractional import power

ORDERS = [1e-3, 0.3, 0.65, 0.999, 1.35, 1.7, 1.9, 1.997, 1.999999]
DTYPES = [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64]


@pytest.fixture(autouse=True, scope="module", params=[0, math.inf], ids=["large", "small"])
def _each_form_of_the_power(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(power, "_LARGEST_SMALL_ARRAY", request.param)
        jax.clear_caches()
        yield


def scale(gradient, nu, eps=1e-6, weight=None):
    basis = "gradient" if weight is None else "parameter"
    transform = fracax.scale_by_caputo(nu, eps, basis=basis)
    return transform.update(gradient, transform.init(gradient), weight)[0]


traced_scale = jax.jit(scale)


def exact(gradient, nu, eps=1e-6, weight=None):
    gradient = np.asarray(gradient, np.longdouble)
    base = gradient if weight is None else np.asarray(weight, np.longdouble)
    return gradient * (np.abs(base) + eps) ** (1 - nu) / math.gamma(2 - nu)


def fractional_integral(function, order, upper):
    """The Riemann-Liouville integral from 0, by quadrature with its singular kernel as weight."""
    value, _ = integrate.quad(function, 0, upper, weight="alg", wvar=(0, order - 1))
    return value / math.gamma(order)


@pytest.mark.parametrize("weight", [0.2, 1.0, 3.7])
@pytest.mark.parametrize("nu", [0.3, 0.65, 1.35, 1.7, 1.9])
def test_factor_is_the_fractional_derivative_of_the_weight(x64, nu, weight):
    if nu < 1:  # Caputo: the integral of the first derivative.
        expected = fractional_integral(lambda y: 1.0, 1 - nu, weight)
    else:  # Riemann-Liouville: the second derivative of the integral.
        step = 1e-3 * weight
        values = [fractional_integral(lambda y: y, 2 - nu, weight + k * step) for k in (-1, 0, 1)]
        expected = np.diff(values, 2).item() / step**2
    np.testing.assert_allclose(scale(1.0, nu, 0.0, weight), expected, rtol=1e-6)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("nu", ORDERS)
def test_float32_error_over_the_whole_range(nu, traced):
    limits = np.finfo(np.float32)
    values = np.geomspace(float(limits.tiny), float(limits.max), 200_001).astype(np.float32)
    if traced:
        nu = float(np.float32(nu))
    for gradient, eps, weight in [
        (values, 0.0, None),
        (-values, 1e-6, None),
        (np.ones_like(values), 0.0, values),
        (values[::-1], 0.0, values),
        (values, 1e-6, values[::-1]),
    ]:
        actual = np.asarray((traced_scale if traced else scale)(gradient, nu, eps, weight))
        expected = exact(gradient, nu, eps, weight)
        fits = (abs(expected) > 1.0001 * float(limits.tiny)) & (
            abs(expected) < 0.9999 * float(limits.max)
        )
        assert np.abs(actual[fits] / expected[fits] - 1).max() < 1e-5


@pytest.mark.parametrize("nu", [0.5, 0.65, 1.35, 1.9, 1.997])
def test_float64_error_is_at_rounding_level(x64, nu):
    values = np.geomspace(1e-150, 1e150, 10_001)
    assert np.abs(np.asarray(scale(values, nu, 0.0)) / exact(values, nu, 0.0) - 1).max() < 3e-15


@given(
    arrays(np.float32, 16, elements=st.floats(2.0**-40, 2.0**40, width=32)),
    st.floats(2.0**-7, 2 - 2.0**-7, width=32),
    st.sampled_from([0.0, 1e-12, 1e-6, 1.0]),
)
def test_matches_the_formula_and_is_odd(gradient, nu, eps):
    actual = traced_scale(gradient, nu, eps)
    np.testing.assert_allclose(actual, exact(gradient, nu, eps).astype(float), rtol=1e-5)
    np.testing.assert_array_equal(traced_scale(-gradient, nu, eps), -actual)


@given(arrays(np.uint32, 16), st.sampled_from([1, 1.0, np.float32(1), np.array(1)]))
def test_order_one_is_the_identity_bit_for_bit(bits, one):
    gradient = bits.view(np.float32)
    actual = jax.jit(lambda g: scale(g, one))(gradient)
    np.testing.assert_array_equal(np.asarray(actual).view(np.uint32), bits)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("eps", [0.0, 1e-6])
@pytest.mark.parametrize("nu", [0.3, 1.9])
def test_special_values(x64, nu, eps, dtype):
    gradient = jnp.array([0.0, np.nan, np.inf, -np.inf], dtype)
    for function in (scale, traced_scale):
        for weight in (None, jnp.zeros_like(gradient), jnp.ones_like(gradient)):
            actual = function(gradient, nu, eps, weight)
            assert actual.dtype == dtype
            assert actual[0] == 0
            assert not jnp.isfinite(actual[1:]).any()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float64])
def test_zero_weight_without_eps_takes_the_limit(x64, dtype):
    one, zero = jnp.ones([], dtype), jnp.zeros([], dtype)
    assert scale(one, 0.99, 0.0, zero) == 0
    assert scale(one, 1.01, 0.0, zero) == np.inf


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    gradient = jnp.geomspace(1e-7, 6e4, 500).astype(dtype)
    actual = np.asarray(scale(gradient, 1.9), float)
    expected = exact(np.asarray(gradient, float), 1.9).astype(float)
    np.testing.assert_allclose(actual, expected, rtol=float(jnp.finfo(dtype).eps) / 2 + 1e-5)


@pytest.mark.parametrize("dtype", [jnp.complex64, jnp.complex128])
def test_complex_gradients_keep_their_phase(x64, dtype):
    gradient = jnp.array([3 + 4j, -5j, 0], dtype)
    with jax.numpy_dtype_promotion("strict"):
        actual = scale(gradient, 1.7)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, gradient * float(exact(5, 1.7)) / 5, rtol=1e-5)


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("nu", [0.3, 1.0, 1.9])
@pytest.mark.parametrize(("dtype", "rtol"), [(jnp.float32, 2e-4), (jnp.float64, 1e-12)])
def test_derivatives(x64, dtype, rtol, nu, differentiate):
    gradient = np.array([0.0, -1e-7, 1e-3, -0.3, 40.0])
    in_gradient, in_order = differentiate(scale, (0, 1))(gradient.astype(dtype), dtype(nu))
    base = np.abs(gradient) + 1e-6
    factor = base ** (1 - nu) / math.gamma(2 - nu)
    np.testing.assert_allclose(
        in_gradient, np.diag(factor * (1 + (1 - nu) * np.abs(gradient) / base)), rtol=rtol
    )
    np.testing.assert_allclose(
        in_order, gradient * factor * (special.digamma(2 - nu) - np.log(base)), rtol=rtol
    )


def test_second_derivative_and_derivative_in_the_weight():
    constant = 1 / math.gamma(0.5)
    second = jax.grad(jax.grad(scale))(4.0, 1.5)
    np.testing.assert_allclose(second, -0.25 * 4**-1.5 * constant, rtol=1e-4)
    in_weight = jax.grad(scale, 3)(3.0, 1.5, 1e-6, -4.0)
    np.testing.assert_allclose(in_weight, 3 * 0.5 * 4**-1.5 * constant, rtol=1e-4)
