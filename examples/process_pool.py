"""Tunes a SciPy simulation, which JAX cannot trace, with its evaluations in a process pool."""

import multiprocessing

import jax
import numpy as np
from scipy.integrate import odeint

from fracax import stepwise

TIMES = np.linspace(0, 10, 50)
TRUE_DAMPING_AND_STIFFNESS = np.array([0.3, 4.0])


def swing(parameters: np.ndarray) -> np.ndarray:
    """A pendulum's angle over time."""
    damping, stiffness = parameters
    return odeint(lambda s, _: [s[1], -damping * s[1] - stiffness * np.sin(s[0])], [2, 0], TIMES)[
        :, 0
    ]


OBSERVED = swing(TRUE_DAMPING_AND_STIFFNESS)


def misfit(parameters: np.ndarray) -> float:
    return float(np.mean((swing(parameters) - OBSERVED) ** 2))


def main() -> None:
    state = stepwise.init([0, 0], [2, 20], key=jax.random.key(0), target=1e-8, max_evals=5000)
    # JAX runs threads, so a forked worker could deadlock.
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        while not stepwise.done(state):
            points = stepwise.ask(state)
            state = stepwise.tell(state, points, pool.map(misfit, points))
    print(stepwise.result(state))


if __name__ == "__main__":
    main()
