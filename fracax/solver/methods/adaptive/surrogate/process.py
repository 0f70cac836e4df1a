"""A Gaussian process with a Matern 5/2 kernel, on tables of a fixed size.

`gaps` hold a squared distance for each coordinate on their first axis.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

# Normal priors on the logarithms: a mean, and a deviation. Lengths are in radii.
_LENGTH, _LENGTH_DEVIATION = math.log(0.6), 0.9
_NOISE, _NOISE_DEVIATION = math.log(3e-3), 2.0
_SIGNAL_DEVIATION = 0.7
_JITTER = 1e-7
# Each proposal takes a few steps from the last one's fit.
_STEPS, _OPTIMIZER = 2, optax.adam(0.2, b1=0.5, b2=0.95)


class Fit(NamedTuple):
    logs: jax.Array  # Of each coordinate's length, then of the signal's and the noise's variance.
    moments: optax.OptState

    @classmethod
    def new(cls, dims: int) -> "Fit":
        logs = _prior(dims)[0]
        return cls(logs, _OPTIMIZER.init(logs))


class Posterior(NamedTuple):
    logs: jax.Array
    whitening: jax.Array  # The inverse of the covariance's Cholesky factor.
    whitened: jax.Array  # The heights.

    def predict(self, gaps: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and the deviation, from gaps by new point and by row of the table."""
        weights = _kernel(self.logs, gaps) @ self.whitening.T
        variance = jnp.exp(self.logs[-2]) - jnp.sum(weights**2, axis=1)
        return weights @ self.whitened, jnp.sqrt(jnp.maximum(variance, _JITTER**2))


def improve(fit: Fit, gaps: jax.Array, heights: jax.Array, is_known: jax.Array) -> Fit:
    """Raises the marginal likelihood of the known rows, times the prior."""
    mean, deviation = _prior(len(gaps))

    def step(fit: Fit, _: None) -> tuple[Fit, None]:
        covariance, pull_back = jax.vjp(lambda logs: _covariance(logs, gaps, is_known), fit.logs)
        whitening = _whitening(covariance)
        inverse = whitening.T @ whitening
        weights = inverse @ heights
        (gradient,) = pull_back((inverse - jnp.outer(weights, weights)) / 2)
        gradient = jnp.nan_to_num(gradient) + (fit.logs - mean) / deviation**2
        updates, moments = _OPTIMIZER.update(gradient, fit.moments)
        return Fit(fit.logs + jnp.asarray(updates), moments), None

    return jax.lax.scan(step, fit, length=_STEPS)[0]


def condition(
    fit: Fit, gaps: jax.Array, heights: jax.Array, is_known: jax.Array, is_used: jax.Array
) -> Posterior:
    """Used rows that are not known come last. They lower the deviation, and leave the mean."""
    whitening = jnp.where(is_used[None], _whitening(_covariance(fit.logs, gaps, is_used)), 0)
    return Posterior(fit.logs, whitening, jnp.where(is_known, whitening @ heights, 0))


def _prior(dims: int) -> tuple[jax.Array, jax.Array]:
    """Lengths grow with the root of the dimension, after Hvarfner, Hellsten and Nardi (2024)."""
    mean = [_LENGTH + math.log(dims) / 2] * dims + [0.0, _NOISE]
    deviation = [_LENGTH_DEVIATION] * dims + [_SIGNAL_DEVIATION, _NOISE_DEVIATION]
    return jnp.array(mean), jnp.array(deviation)


def _kernel(logs: jax.Array, gaps: jax.Array) -> jax.Array:
    # A sum of terms fuses into one loop, where a reduction would not.
    terms = (weight * gap for weight, gap in zip(jnp.exp(-2 * logs[:-2]), gaps, strict=True))
    distance = jnp.sqrt(5 * sum(terms) + _JITTER**2)
    return jnp.exp(logs[-2] - distance) * (1 + distance + distance**2 / 3)


def _covariance(logs: jax.Array, gaps: jax.Array, is_used: jax.Array) -> jax.Array:
    covariance = jnp.where(is_used[:, None] & is_used[None], _kernel(logs, gaps), 0)
    return covariance + jnp.diag(jnp.where(is_used, jnp.exp(logs[-1]) + _JITTER, 1))


def _whitening(covariance: jax.Array) -> jax.Array:
    factor = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)
    return jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(factor)), lower=True)
