"""A power that XLA fuses and vectorizes.

On CPU `x ** y` is a scalar library call. `exp(y * log(x))` is vectorized, but XLA rates it as
expensive and stores it in a temporary as large as the model when two moments read it. Bit
operations and short polynomials are cheap enough to be fused into each reader, but take
longer to compile, so they serve large arrays only. Accelerators take the plain power: a GPU fuses
it, and a TPU cannot read the bits of a float64.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_MID_MANTISSA = 1.5
_GUARD_BITS = 2
_LARGEST_SMALL_ARRAY = 1024


class _Tables(NamedTuple):
    """Polynomials in a mantissa's distance from its middle, constant first."""

    integer: type
    exp2: np.ndarray
    # A matrix: its product with the powers of `y` is the polynomial for `mantissa ** y`.
    mantissa_power: np.ndarray


def _fit(function: Callable[[np.ndarray], np.ndarray], degree: int) -> np.ndarray:
    """A near-minimax polynomial on [-1/2, 1/2]."""
    nodes = np.polynomial.chebyshev.chebpts1(degree + 1)
    coefficients = np.linalg.solve(np.vander(nodes, increasing=True), function(nodes / 2))
    return (coefficients.T * 2.0 ** np.arange(degree + 1)).T


def _tables(dtype: type, integer: type, exp2_degree: int, degree: int, terms: int) -> _Tables:
    def log_series(offset: np.ndarray) -> np.ndarray:
        """The terms `log(m) ** k / k!` of the Taylor series in `y` of `m ** y`."""
        logs = np.log(_MID_MANTISSA + offset)
        return np.stack([logs**k / math.factorial(k) for k in range(terms)], axis=1)

    exp2 = _fit(lambda offset: np.exp2(offset + 0.5), exp2_degree)
    return _Tables(integer, exp2.astype(dtype), _fit(log_series, degree).astype(dtype))


_TABLES = {
    "float32": _tables(np.float32, np.int32, exp2_degree=5, degree=7, terms=8),
    "float64": _tables(np.float64, np.int64, exp2_degree=11, degree=19, terms=14),
}


def _polynomial(coefficients: jax.Array | np.ndarray, x: jax.Array) -> jax.Array:
    """Evaluates an even number of coefficients in pairs, which halves the dependency chain."""
    *pairs, total = (
        coefficients[i] + coefficients[i + 1] * x for i in range(0, len(coefficients), 2)
    )
    square = x * x
    for pair in reversed(pairs):
        total = total * square + pair
    return total


def _power_from_bits(x: jax.Array, y: jax.Array, scale: jax.Array) -> jax.Array:
    """With `x = m * 2**e`, computes `m**y` and `2**(e * y)` side by side."""
    (integer, exp2, mantissa_power), info = _TABLES[x.dtype.name], jnp.finfo(x.dtype)
    width, bias = int(info.nmant), int(info.maxexp) - 1
    low_bits, one = 2**width - 1, bias << width

    def mantissa(bits: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(bits & low_bits | one, x.dtype) - _MID_MANTISSA

    powers_of_y = jnp.stack([y**k for k in range(mantissa_power.shape[1])])
    coefficients = jnp.dot(mantissa_power, scale * powers_of_y, precision="highest")

    # `e * y` in fixed point, placed so that its whole part lands in a float's exponent field and
    # its fraction in the mantissa. The guard bits keep `y` exact until after the product.
    bits = lax.bitcast_convert_type(x, integer)
    fixed_y = jnp.round(y * 2.0 ** (width + _GUARD_BITS)).astype(integer)
    product = (((bits >> width) - bias) * fixed_y >> _GUARD_BITS) + one
    return (
        lax.bitcast_convert_type(product & ~low_bits, x.dtype)
        * _polynomial(exp2, mantissa(product))
        * _polynomial(coefficients, mantissa(bits))
    )


def _plain_power(x: jax.Array, y: jax.Array, scale: jax.Array) -> jax.Array:
    return scale * _positive(x) ** y


@jax.custom_jvp
def power(x: jax.Array, y: jax.Array, scale: jax.Array) -> jax.Array:
    """Returns `scale * x**y` for finite `x >= 0`, and scalars of its dtype with `|y| <= 1/2`.

    Zero is treated as about the smallest normal number.
    """
    if x.size > _LARGEST_SMALL_ARRAY:
        return lax.platform_dependent(x, y, scale, cpu=_power_from_bits, default=_plain_power)
    return _plain_power(x, y, scale)


@power.defjvp
def _power_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x, y, scale), (x_dot, y_dot, scale_dot) = primals, tangents
    result, x = power(x, y, scale), _positive(x)
    return result, result * (y * (x_dot / x) + jnp.log(x) * y_dot + scale_dot / scale)


def _positive(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, jnp.finfo(x.dtype).tiny)
