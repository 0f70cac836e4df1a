"""A float32 power that XLA fuses and vectorizes.

On CPU `x ** y` is a scalar library call. `exp(y * log(x))` is vectorized, but XLA rates it as
expensive and stores it in a temporary as large as the model when two moments read it. Bit
operations and short polynomials are cheap enough to be fused into each reader.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_MID_MANTISSA = 1.5
_MANTISSA = 2**_MANTISSA_BITS - 1
_ONE = _EXPONENT_BIAS << _MANTISSA_BITS
_GUARD_BITS = 2


def _fit(function: Callable[[np.ndarray], np.ndarray], degree: int) -> np.ndarray:
    """Coefficients, constant first, of a near-minimax polynomial on [-1/2, 1/2]."""
    nodes = np.polynomial.chebyshev.chebpts1(degree + 1) / 2
    return np.polynomial.polynomial.polyfit(nodes, function(nodes), degree).astype(np.float32)


def _log_series_terms(offset: np.ndarray) -> np.ndarray:
    """The terms `log(m) ** k / k!` of the Taylor series in `y` of `m ** y`."""
    logs = np.log(_MID_MANTISSA + offset)
    return np.stack([logs**k / math.factorial(k) for k in range(8)], axis=1)


_EXP2 = _fit(lambda offset: np.exp2(offset + 0.5), degree=5)
# A matrix: its product with the powers of `y` is the polynomial in the mantissa for that `y`.
_MANTISSA_POWER = _fit(_log_series_terms, degree=7)


def _polynomial(coefficients: jax.Array | np.ndarray, x: jax.Array) -> jax.Array:
    """Evaluates an even number of coefficients in pairs, which halves the dependency chain."""
    *pairs, total = (
        coefficients[i] + coefficients[i + 1] * x for i in range(0, len(coefficients), 2)
    )
    square = x * x
    for pair in reversed(pairs):
        total = total * square + pair
    return total


def _mantissa(bits: jax.Array) -> jax.Array:
    """The float in [1, 2) that has the low bits of `bits`, less the middle of that range."""
    return lax.bitcast_convert_type(bits & _MANTISSA | _ONE, jnp.float32) - _MID_MANTISSA


def _power_float32(x: jax.Array, y: jax.Array, scale: jax.Array) -> jax.Array:
    """With `x = m * 2**e`, computes `m**y` and `2**(e * y)` side by side."""
    bits = lax.bitcast_convert_type(x, jnp.int32)
    powers_of_y = jnp.stack([y**k for k in range(_MANTISSA_POWER.shape[1])])
    coefficients = jnp.dot(_MANTISSA_POWER, scale * powers_of_y, precision="highest")

    # `e * y` in fixed point, placed so that its whole part lands in a float's exponent field and
    # its fraction in the mantissa. The guard bits keep `y` exact until after the product.
    fixed_y = jnp.round(y * 2 ** (_MANTISSA_BITS + _GUARD_BITS)).astype(jnp.int32)
    product = (((bits >> _MANTISSA_BITS) - _EXPONENT_BIAS) * fixed_y >> _GUARD_BITS) + _ONE
    return (
        lax.bitcast_convert_type(product & ~_MANTISSA, jnp.float32)
        * _polynomial(_EXP2, _mantissa(product))
        * _polynomial(coefficients, _mantissa(bits))
    )


@jax.custom_jvp
def power(x: jax.Array, y: jax.Array, scale: jax.Array) -> jax.Array:
    """Returns `scale * x**y` for finite `x >= 0`, and scalars of its dtype with `|y| <= 1/2`.

    Zero is treated as about the smallest normal number.
    """
    if x.dtype == jnp.float32:
        return _power_float32(x, y, scale)
    return scale * _positive(x) ** y


@power.defjvp
def _power_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x, y, scale), (x_dot, y_dot, scale_dot) = primals, tangents
    result, x = power(x, y, scale), _positive(x)
    return result, result * (y * (x_dot / x) + jnp.log(x) * y_dot + scale_dot / scale)


def _positive(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, jnp.finfo(x.dtype).tiny)
