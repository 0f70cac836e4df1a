"""Two ODE models in Diffrax, whose rates may be anywhere in five decades."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np


class Problem(NamedTuple):
    residuals: Callable[[jax.Array], jax.Array]
    lower: list[float]
    upper: list[float]
    truth: np.ndarray


def _observed(simulate: Callable, truth: list[float], noise: Any) -> tuple[Callable, np.ndarray]:
    data = np.random.default_rng(0).normal(simulate(jnp.array(truth)), noise)
    assert np.isfinite(data).all(), "The solver fails at the true rates."
    return lambda rates: (simulate(rates) - data) / noise, np.array(truth)


def _solve(
    field: Callable, solver: Any, start: Any, times: Any, tolerances: tuple, **options: Any
) -> Callable:
    def simulate(rates: jax.Array) -> jax.Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            solver,
            t0=0,
            t1=times[-1],
            dt0=None,
            y0=jnp.array(start),
            args=rates,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(*tolerances),
            throw=False,
            **options,
        ).ys

    return simulate


def lotka_volterra() -> Problem:
    def field(t: Any, y: jax.Array, k: jax.Array) -> jax.Array:
        return jnp.array([y[0] * (k[0] - k[1] * y[1]), y[1] * (k[3] * y[0] - k[2])])

    simulate = _solve(
        field, diffrax.Tsit5(), [10.0, 5.0], np.linspace(0.5, 15, 30), (1e-5, 1e-6), max_steps=256
    )
    residuals, truth = _observed(simulate, [1.1, 0.4, 0.4, 0.1], 0.5)
    return Problem(residuals, [1e-3] * 4, [1e2] * 4, truth)


def robertson() -> Problem:
    """Robertson's three reactions, the classic stiff system."""

    def field(t: Any, y: jax.Array, k: jax.Array) -> jax.Array:
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.array([back - slow, slow - fast - back, fast])

    times, adjoint = np.logspace(-3, 3, 13), diffrax.ForwardMode()
    simulate = _solve(
        field,
        diffrax.Kvaerno5(),
        [1.0, 0.0, 0.0],
        times,
        (1e-4, 1e-8),
        max_steps=512,
        adjoint=adjoint,
    )
    residuals, truth = _observed(simulate, [0.04, 3e7, 1e4], np.array([1e-2, 1e-6, 1e-2]))
    return Problem(residuals, [1e-4, 1e4, 1e1], [1e1, 1e9, 1e6], truth)
