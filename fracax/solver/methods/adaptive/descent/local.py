"""What a local method must offer to be restarted."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax

from fracax.solver.methods.method import Method
from fracax.solver.methods.participant import Context
from fracax.solver.problem.evaluation import Evaluations

# A descent is hopeless once it trails the best by this many times what it is gaining.
_HOPELESS = 20.0
_MOST_ITERATIONS, _ITERATIONS_PER_DIMENSION = 100, 20


class Verdict(NamedTuple):
    is_over: jax.Array
    point: jax.Array  # Where it has got to.
    value: jax.Array
    is_rugged: Any = False  # It gave up among ripples, which CMA-ES sees through sooner.


@dataclasses.dataclass(frozen=True)
class Local(abc.ABC):
    method: Method

    @abc.abstractmethod
    def begin(self, context: Context, point: jax.Array, widths: jax.Array) -> Any:
        """A descent from `point`, which first looks that far along each coordinate."""

    @abc.abstractmethod
    def points(self, run: Any, context: Context) -> jax.Array: ...

    @abc.abstractmethod
    def learn(
        self, run: Any, context: Context, evaluations: Evaluations
    ) -> tuple[Any, Verdict]: ...


def is_futile(context: Context, value: jax.Array, gain: jax.Array, age: jax.Array) -> jax.Array:
    """For a descent at `value` after `age` iterations, which gains that much in each."""
    best = context.best
    is_hopeless = _HOPELESS * gain < value - context.archive.cutoff(best.value)
    if best.violation is not None:
        is_hopeless &= best.violation == 0
    return is_hopeless | (age > _MOST_ITERATIONS + _ITERATIONS_PER_DIMENSION * context.space.dims)
