"""Objectives shared between tests, so that the tests share compilations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

KEY = jax.random.key(0)
# An objective returns this where it must never be called; the solver would then report it.
TRAP = -1e30
both_modes = pytest.mark.parametrize("adapt", [True, False], ids=["adaptive", "published"])


def sphere(x, centre=0.0):
    return jnp.sum((x - centre) ** 2)


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rastrigin(x):
    return jnp.sum(x**2 + 20 * jnp.sin(jnp.pi * x) ** 2)


def ellipsoid(x, rotation=None):
    z = x - 1 if rotation is None else rotation @ (x - 1)
    return jnp.sum(np.logspace(0, 6, len(x), dtype=x.dtype) * z**2)


def boxed_sphere(x, centre, lower, upper):
    """Measured in widths of the box."""
    value = jnp.sum(((x - centre) / jnp.where(upper > lower, upper - lower, 1)) ** 2)
    return jnp.where(jnp.all((x >= lower) & (x <= upper)), value, TRAP)
