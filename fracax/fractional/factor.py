"""The fractional factor `(|a| + eps) ** (1 - nu) / Gamma(2 - nu)`."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.fractional.power import power
from fracax.fractional.precision import widen

Scalar = float | jax.Array


class Root(NamedTuple):
    """The factor's square root, `scale * (|a| + eps) ** exponent`.

    Multiplying by the root twice cannot overflow or underflow on the way to a representable
    result, as the factor itself can.
    """

    scale: Scalar
    exponent: Scalar
    eps: Scalar


def as_scalar(name: str, value: Any) -> Scalar:
    """Returns a tracer as it is and any other real scalar as a Python float."""
    array = value if isinstance(value, jax.core.Tracer) else np.asarray(value)
    if not jnp.isdtype(array.dtype, ("integral", "real floating")):
        raise TypeError(f"`{name}` must be a real number, got {value!r}.")
    if array.shape:
        raise ValueError(
            f"`{name}` must be a scalar, got shape {array.shape}. Use `jax.vmap` to try several "
            "values, or `optax.partition` to give each layer its own."
        )
    return array if isinstance(array, jax.core.Tracer) else float(array)


def factor_root(nu: Any, eps: Any) -> Root:
    """Checks the hyperparameters: bad concrete ones raise, bad traced ones give a NaN scale."""
    nu, eps = as_scalar("nu", nu), as_scalar("eps", eps)
    nu_is_valid, eps_is_valid = (nu > 0) & (nu < 2), (eps >= 0) & (eps < math.inf)
    if nu_is_valid is False:
        raise ValueError(f"The order `nu` must lie strictly between 0 and 2, got {nu}.")
    if eps_is_valid is False:
        raise ValueError(f"The factor's `eps` must be finite and not negative, got {eps}.")

    scale: Scalar
    if isinstance(nu, float):
        scale = math.gamma(2 - nu) ** -0.5
    else:
        # The widest float: some schedules return float32 even under x64.
        nu = nu.astype(float)
        scale = jnp.exp(-jax.scipy.special.gammaln(2 - nu) / 2)
    is_valid = nu_is_valid & eps_is_valid
    if is_valid is not True:
        scale = jnp.where(is_valid, scale, jnp.nan)
    return Root(scale, (1 - nu) / 2, eps)


@jax.jit
def apply_factor(root: Root, gradient: jax.Array, base: jax.Array | None = None) -> jax.Array:
    """Multiplies `gradient` by the factor of `base`, which defaults to the gradient itself."""
    wide = widen(gradient)
    dtype = jnp.finfo(wide.dtype).dtype
    scale, exponent, eps = (jnp.asarray(value, dtype) for value in root)
    magnitude = jnp.abs(wide if base is None else widen(base)).astype(dtype) + eps
    half = power(magnitude, exponent, scale)
    if base is not None:
        # Under a gradient that is not zero, a zero base (`eps = 0`) takes the limit.
        limit = jax.lax.stop_gradient(scale * 0**exponent)
        half = jnp.where((magnitude == 0) & (wide != 0), limit, half)
    half = half.astype(wide.dtype)
    return (wide * half * half).astype(gradient.dtype)
