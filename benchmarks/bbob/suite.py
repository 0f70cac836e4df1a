"""The BBOB problems and how a run on one is scored."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import bbobax
import jax
import jax.numpy as jnp
import numpy as np

FUNCTIONS = tuple(bbobax.BBOB_PROBLEMS)
TARGETS = np.logspace(2, -8, 51)
BOUND = 5.0
EVALS_PER_DIMENSION = 10_000

Objective = Callable[[jax.Array, Any], jax.Array]


@functools.cache
def objective(function: str, dims: int) -> Objective:
    """Returns `fun(x, params)`, whose minimum is 0. Cached, so that instances compile once."""
    problem = bbobax.BBOB_PROBLEMS[function](num_dims=dims)
    return lambda x, params: problem.evaluate(params.key, x, params).fitness


@functools.cache
def _instance(function: str, dims: int, instance: int) -> Any:
    with jax.enable_x64():
        key = jax.random.key(100_000 * instance + 1_000 * FUNCTIONS.index(function) + dims)
        return bbobax.BBOB_PROBLEMS[function](num_dims=dims).sample(key)


class Problem(NamedTuple):
    function: str
    dims: int
    instance: int

    @property
    def fun(self) -> Objective:
        return objective(self.function, self.dims)

    @property
    def params(self) -> Any:
        """The instance, rounded to the precision that JAX is set to."""
        return jax.tree.map(
            lambda leaf: jnp.asarray(np.asarray(leaf)) if leaf.dtype == "float64" else leaf,
            _instance(*self),
        )

    @property
    def budget(self) -> int:
        return EVALS_PER_DIMENSION * self.dims

    @property
    def seed(self) -> int:
        return 1 + 100 * self.instance + FUNCTIONS.index(self.function)


def record_hits(hits: Any, best: Any, evaluations: Any, where: Callable = jnp.where) -> Any:
    """Updates `hits`: for each target, the evaluations spent when it was reached, else infinity."""
    return where((hits == np.inf) & (best <= TARGETS), evaluations, hits)


def share(hits: np.ndarray, evaluations: float) -> float:
    """The score: the share of targets reached within a number of evaluations."""
    return float(np.mean(hits <= evaluations))
