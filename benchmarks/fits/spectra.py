"""Spectra of three Gaussian peaks and an offset, and the solvers that fit them.

Nothing here needs fracax, so that NLSQ can run it in an environment of its own.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

COUNT = 500
GRID, NOISE = np.linspace(0, 1, 128, dtype=np.float32), 0.05
# Three times a height, a centre and a width, and then the offset.
_LEAST, _MOST = [0.5, 0.1, 0.02] * 3 + [-0.2], [2, 0.9, 0.06] * 3 + [0.2]
BOXES = {
    "wide": (np.array([0, 0, 0.01] * 3 + [-1]), np.array([5, 1, 0.2] * 3 + [1])),
    "wider": (np.array([0, 0, 0.005] * 3 + [-5]), np.array([10, 1, 0.5] * 3 + [5])),
}


def model(x: Any, xp: Any = jnp) -> Any:
    height, centre, width = x[:9].reshape(3, 3).T[..., None]
    return x[9] + xp.sum(height * xp.exp(-0.5 * ((GRID - centre) / width) ** 2), axis=0)


def residuals(x: Any, y: Any, xp: Any = jnp) -> Any:
    return (model(x, xp) - y) / NOISE


def jacobian(x: np.ndarray, y: np.ndarray, xp: Any = np) -> np.ndarray:
    """By hand, which is SciPy at its fastest."""
    height, centre, width = x[:9].reshape(3, 3).T[..., None]
    z = (GRID - centre) / width
    bell = np.exp(-0.5 * z**2)
    slope = height * bell * z / width
    rows = np.stack([bell, slope, slope * z], axis=1).reshape(9, -1)
    return np.vstack([rows, np.ones_like(GRID)]).T / NOISE


def simulate(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The true parameters and the data."""
    rng = np.random.default_rng(seed)
    truths = rng.uniform(_LEAST, _MOST, (count, 10))
    return truths, np.array([rng.normal(model(x, np), NOISE) for x in truths])


def scipy_fit(start: np.ndarray, y: np.ndarray, box: tuple) -> tuple[float, int]:
    """The chi-square, and the calls that it took."""
    fit = scipy.optimize.least_squares(
        residuals, start, jacobian, box, x_scale="jac", ftol=1e-5, max_nfev=100, args=(y, np)
    )
    return 2 * fit.cost, fit.nfev + fit.njev


def one_by_one(fit: Callable) -> Callable:
    def one_round(data: np.ndarray, starts: np.ndarray, box: tuple) -> np.ndarray:
        return np.array([fit(start, y, box) for start, y in zip(starts, data, strict=True)]).T

    return one_round


def optimistix_round(steps: int) -> Callable:
    """It takes no bounds, so it moves the logits of the places in the box."""
    import optimistix

    @jax.jit
    @jax.vmap
    def run(y: jax.Array, start: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
        def inside(logits: jax.Array, _: None) -> jax.Array:
            return residuals(lower + (upper - lower) * jax.nn.sigmoid(logits), y)

        solver: Any = optimistix.LevenbergMarquardt(rtol=1e-4, atol=1e-4)
        logits = jax.scipy.special.logit((start - lower) / (upper - lower))
        fit: Any = optimistix.least_squares(inside, solver, logits, max_steps=steps, throw=False)
        return jnp.array([jnp.sum(inside(fit.value, None) ** 2), 2 * fit.stats["num_steps"]])

    def one_round(data: np.ndarray, starts: np.ndarray, box: tuple) -> np.ndarray:
        return np.asarray(run(data, starts, *(np.broadcast_to(b, starts.shape) for b in box))).T

    return one_round


def nlsq_round() -> Callable:
    import nlsq

    solver = nlsq.LeastSquares()

    def fit(start: np.ndarray, y: np.ndarray, box: tuple) -> tuple[float, int]:
        found = solver.least_squares(
            _curve, start, bounds=box, x_scale="jac", ftol=1e-5, max_nfev=100, xdata=GRID, ydata=y
        )
        return 2 * float(found.cost) / NOISE**2, found.nfev + found.njev

    return one_by_one(fit)


def _curve(grid: Any, *x: Any) -> jax.Array:
    return model(jnp.array(x))


def restarts(one_round: Callable, data: np.ndarray, box: tuple, seconds: float) -> np.ndarray:
    """After each round of random starts: the best chi-squares, the mean calls and the seconds."""
    rng, shape = np.random.default_rng(0), (len(data), 10)
    one_round(data, rng.uniform(box[0], box[1], shape), box)  # Compiles.
    best, calls, rows, start = np.full(len(data), np.inf), 0.0, [], time.perf_counter()
    while time.perf_counter() - start < seconds:
        values, counts = one_round(data, rng.uniform(box[0], box[1], shape), box)
        best, calls = np.fmin(best, values), calls + counts.mean()
        rows.append([*best, calls, time.perf_counter() - start])
    return np.array(rows)


if __name__ == "__main__":
    np.save(sys.argv[1], restarts(nlsq_round(), simulate(COUNT, 0)[1], BOXES["wide"], 30))
