"""Fits a SciPy simulation, which JAX cannot trace, on two processes."""

import numpy as np
from scipy.integrate import odeint

import fracax


def swing(damping: float, stiffness: float) -> np.ndarray:
    """A pendulum's angle over time."""
    times = np.linspace(0, 10, 50)
    states = odeint(lambda s, _: [s[1], -damping * s[1] - stiffness * np.sin(s[0])], [2, 0], times)
    return states[:, 0]


def misfit(x: dict, observed: np.ndarray) -> float:
    return float(np.mean((swing(**x) - observed) ** 2))


bounds = {"damping": (0, 2), "stiffness": (0, 20)}
print(fracax.minimize(misfit, bounds, args=(swing(0.3, 4),), target=1e-8, workers=2))
