"""The BBOB problems and how a run on one is scored."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import bbobax
import ioh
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
def _instance(function: str, dims: int, instance: int, x64: bool) -> Any:
    with jax.enable_x64():
        key = jax.random.key(100_000 * instance + 1_000 * FUNCTIONS.index(function) + dims)
        params = bbobax.BBOB_PROBLEMS[function](num_dims=dims).sample(key)
    return jax.tree.map(
        lambda x: x.astype("float32") if x.dtype == "float64" and not x64 else x, params
    )


@functools.cache
def _batched(fun: Objective) -> Callable:
    return jax.jit(jax.vmap(fun, in_axes=(0, None)))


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
        return _instance(*self, jax.config.read("jax_enable_x64"))

    def numpy_objective(self) -> Callable[[Any], np.ndarray]:
        """A function of a batch of rows, for solvers outside JAX."""
        batched, params = _batched(self.fun), self.params

        def evaluate(points: Any) -> np.ndarray:
            # Padding to a power of two keeps changing population sizes from compiling again.
            padded = np.zeros((1 << (len(points) - 1).bit_length(), self.dims))
            padded[: len(points)] = points
            return np.array(batched(padded, params))[: len(points)]

        return evaluate

    def float32_floor(self) -> float:
        """The typical float32 value within two roundings of the optimum."""
        with jax.enable_x64(False):
            optimum = np.asarray(self.params.x_opt)
            steps = np.random.default_rng(0).integers(-2, 3, (64, self.dims))
            values = self.numpy_objective()(optimum + steps * np.spacing(optimum))
        return float(np.median(np.abs(values)))

    @property
    def budget(self) -> int:
        return EVALS_PER_DIMENSION * self.dims

    @property
    def seed(self) -> int:
        return 1 + 100 * self.instance + FUNCTIONS.index(self.function)


class IohProblem(Problem):
    """The same function from the `ioh` package, with COCO's own instances and offsets."""

    def numpy_objective(self) -> Callable[[Any], np.ndarray]:
        problem = ioh.get_problem(FUNCTIONS.index(self.function) + 1, self.instance, self.dims)
        return lambda points: np.array(problem(np.asarray(points).tolist())) - problem.optimum.y


def record_hits(hits: Any, best: Any, evaluations: Any, where: Callable = jnp.where) -> Any:
    """Updates `hits`: for each target, the evaluations spent when it was reached, else infinity."""
    return where((hits == np.inf) & (best <= TARGETS), evaluations, hits)


def share(hits: np.ndarray, evaluations: float) -> float:
    """The score: the share of targets reached within a number of evaluations."""
    return float(np.mean(hits <= evaluations))


class Finished(Exception):
    """The last target or the budget was reached."""


class Recorder:
    """A batched NumPy objective that keeps the score."""

    def __init__(self, problem: Problem):
        self.problem, self.evaluate = problem, problem.numpy_objective()
        self.hits = np.full(len(TARGETS), np.inf)
        self.evaluations = 0

    def __call__(self, points: Any) -> np.ndarray:
        if self.finished:
            raise Finished
        values = self.evaluate(points)
        self.record(values)
        return values

    def record(self, values: Any) -> None:
        self.evaluations += len(values)
        self.hits = record_hits(self.hits, np.min(values), self.evaluations, np.where)

    @property
    def finished(self) -> bool:
        return bool(self.hits[-1] < np.inf or self.evaluations >= self.problem.budget)
