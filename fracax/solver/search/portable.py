"""A search that moves between Python, where it is float64, and JAX's own precision.

With `jax_enable_x64` off, JAX rounds NumPy's float64 on the way into `jit` or `scan`. So Python
keeps the state in NumPy arrays, along with walls that are safe in float32.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fracax.solver.numerics.precision import default_float, enable_x64
from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem.arrays import Array, namespace
from fracax.solver.search.state import Search, start_from_seed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """A search between two batches: a pytree of arrays. Its fields are not part of the API."""

    search: Search
    float32_walls: Array  # The bounds, rounded inward.
    widest: np.dtype = dataclasses.field(metadata={"static": True})  # Of `x`.
    # Why the problem cannot be searched in float32, if it cannot.
    float32_fault: str | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def in_jax(cls, search: Search, widest: np.dtype) -> "State":
        walls = search.setup.space.lower, search.setup.space.upper
        return cls(search, namespace(walls).stack(walls).astype(np.float32), widest)

    @property
    def is_in_python(self) -> bool:
        return isinstance(self.search.seed, np.ndarray) and not is_traced(self)

    def replace(self, search: Search) -> "State":
        return dataclasses.replace(self, search=search)

    def call(self, function: Callable, *inputs: Any) -> Any:
        """`function(search, *inputs)`, in the precision that the state is in."""
        if self.is_in_python and not is_traced(inputs):
            return self.call_in_python(function, *inputs)
        return function(self.for_jax(), *inputs)

    def call_in_python(self, function: Callable, *inputs: Any) -> Any:
        """In float64, with NumPy arrays for a result."""
        with in_python():
            return jax.tree.map(np.asarray, function(self.for_jax(), *inputs))

    def to_python(self) -> "State":
        if self.is_in_python and self.search.incumbent.best.value.dtype == np.float64:
            return self
        search = self.call_in_python(lambda search: search)
        return dataclasses.replace(
            self, search=search, float32_walls=np.asarray(self.float32_walls)
        )

    def for_jax(self) -> Search:
        """The search, in the precision that JAX is set to."""
        search, dtype = self.search, min(self.widest, default_float())
        if default_float() == np.float32 and self.float32_fault is not None:
            raise ValueError(f"Inside JAX this search would run in float32. {self.float32_fault}")
        if search.incumbent.best.value.dtype == default_float() == np.float64:
            return search
        return _convert(search, self.float32_walls, dtype)


@contextlib.contextmanager
def in_python() -> Iterator[None]:
    """Computes at once, in float64, and on the CPU, whose memory is NumPy's."""
    has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")
    with jax.core.eval_context(), enable_x64(True), jax.default_device("cpu" if has_cpu else None):
        yield


def each_problem(function: Callable[..., Any]) -> Callable[..., Any]:
    """Maps a function of a search over the leading axes that `vmap` has left it with."""

    @functools.wraps(function)
    def mapped(search: Search, *inputs: Any) -> Any:
        inner = function
        for _ in range(search.status.ndim):
            inner = jax.vmap(inner)
        return inner(search, *inputs)

    return mapped


@functools.partial(jax.jit, static_argnums=2)
def _convert(search: Search, walls: jax.Array, dtype: np.dtype) -> Search:
    """For a search that is, or has just been, rounded to float32."""

    def convert(search: Search, walls: jax.Array) -> Search:
        setup = search.setup
        space = dataclasses.replace(setup.space, lower=walls[0], upper=walls[1])
        space = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, space)
        setup = dataclasses.replace(setup, space=space)
        return confined(cast(search._replace(setup=setup)))

    return each_problem(convert)(search, walls)


def cast(search: Search) -> Search:
    """Points take the dtype of the space, and values the widest that JAX is set to."""
    like = jax.eval_shape(start_from_seed, search.setup, search.seed)
    setup = like.setup
    wide = jax.ShapeDtypeStruct((), default_float())
    setup = dataclasses.replace(
        setup, equality_tol=wide, target=None if setup.target is None else wide
    )
    return jax.tree.map(
        lambda leaf, kind: leaf.astype(kind.dtype), search, like._replace(setup=setup)
    )


def confined(search: Search) -> Search:
    """Moves the points that may be evaluated or reported back inside walls that have moved."""
    confine, best, race = search.setup.space.confine, search.incumbent.best, search.race
    best = best._replace(point=confine(best.point[:, None])[:, 0])
    if race is not None:
        race = race._replace(runners=race.runners._replace(point=confine(race.runners.point)))
    incumbent = search.incumbent._replace(best=best)
    return search._replace(points=confine(search.points), incumbent=incumbent, race=race)
