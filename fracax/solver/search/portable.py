"""A search that moves between Python, where it is float64, and JAX's own precision.

With `jax_enable_x64` off, JAX rounds NumPy's float64 on the way into `jit` or `scan`. So in Python
the state shows NumPy arrays, and has a second pair of walls that is safe in float32.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fracax.solver.numerics.precision import default_float, enable_x64
from fracax.solver.numerics.trees import Tree, is_traced
from fracax.solver.problem.arrays import Array, namespace
from fracax.solver.search.state import Search, start_from_seed


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["search", "float32_walls"],
    meta_fields=["widest", "float32_fault"],
)
class State:
    """A search between two batches: a pytree of arrays. Its attributes are not part of the API."""

    def __init__(
        self,
        search: Search,
        float32_walls: Array,
        widest: np.dtype,
        float32_fault: str | None = None,
        *,
        asked: Any = None,
        desk: Any = None,
    ):
        self.float32_walls = float32_walls  # The bounds, rounded inward.
        self.widest = widest  # The dtype of `x` under `jax_enable_x64`.
        self.float32_fault = float32_fault  # Why float32 cannot hold the problem, if it cannot.
        # Between two calls from Python, the points are at hand and the search stays in JAX's
        # float64 arrays. Converting it each time would double the cost of a step.
        self.asked, self.held = asked, search
        # Only in Python, once points go out singly. `search` then has all that it was told.
        self.desk = desk

    def __reduce__(self) -> tuple:
        fields = self.search, self.float32_walls, self.widest, self.float32_fault
        return State, fields, {"desk": self.desk}

    @classmethod
    def in_jax(cls, search: Search, widest: np.dtype) -> "State":
        walls = search.setup.space.lower, search.setup.space.upper
        return cls(search, namespace(walls).stack(walls).astype(np.float32), widest)

    @functools.cached_property
    def search(self) -> Search:
        return self.held if self.asked is None else to_numpy(self.held)

    @property
    def is_traced(self) -> bool:
        return self.asked is None and is_traced(self)

    @property
    def is_in_python(self) -> bool:
        if self.asked is not None:
            return True
        return isinstance(self.held.seed, np.ndarray) and not self.is_traced

    def replace(self, search: Search, asked: Any = None) -> "State":
        return State(search, self.float32_walls, self.widest, self.float32_fault, asked=asked)

    def with_desk(self, desk: Any) -> "State":
        return State(desk.settled(), self.float32_walls, self.widest, self.float32_fault, desk=desk)

    def without_logarithms(self) -> "State":
        """The same new search, but on linear scales."""
        search = self.in_float64()
        logs, walls = search.setup.space.coordinates.logarithms, np.array(self.float32_walls)
        assert logs is not None
        walls[..., 0, :] = np.where(logs.knee > 0, logs.lowest_in_float32, walls[..., 0, :])
        return State(self.call_in_python(_linear), walls, self.widest, self.float32_fault)

    def call(self, function: Callable, *inputs: Any) -> Any:
        """`function(search, *inputs)`, in the precision that the state is in."""
        if self.is_in_python and not is_traced(inputs):
            return self.call_in_python(function, *inputs)
        return function(self.for_jax(), *inputs)

    def call_in_python(self, function: Callable, *inputs: Any) -> Any:
        """In float64, with NumPy arrays for a result."""
        with in_python():
            return to_numpy(function(self.for_jax(), *inputs))

    def in_float64(self) -> Search:
        return self.call_in_python(lambda search: search)

    def for_jax(self) -> Search:
        """The search, in the precision that JAX is set to."""
        dtype = default_float()
        if self.held.incumbent.best.value.dtype == dtype == np.float64:
            return self.held
        if dtype == np.float32 and self.float32_fault is not None:
            raise ValueError(f"Inside JAX this search would run in float32. {self.float32_fault}")
        return _convert(self.search, self.float32_walls, min(self.widest, dtype))


@contextlib.contextmanager
def in_python() -> Iterator[None]:
    """Computes at once, in float64, and on the CPU, whose memory is NumPy's."""
    has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")  # type: ignore[attr-defined]
    with jax.core.eval_context(), enable_x64(True), jax.default_device("cpu" if has_cpu else None):
        yield


def to_numpy(tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, tree)


def each_problem(function: Callable[..., Any]) -> Callable[..., Any]:
    """Maps a function of a search over the leading axes that `vmap` has left it with."""

    @functools.wraps(function)
    def mapped(search: Search, *inputs: Any) -> Any:
        inner = function
        for _ in range(search.status.ndim):
            inner = jax.vmap(inner)
        return inner(search, *inputs)

    return mapped


def confined(search: Search) -> Search:
    """Moves the points that may be evaluated or reported back inside walls that have moved."""
    confine, best, race = search.setup.space.confine, search.incumbent.best, search.race
    best = best._replace(point=confine(best.point[:, None])[:, 0])
    if race is not None:
        race = race._replace(runners=race.runners._replace(point=confine(race.runners.point)))
    incumbent = search.incumbent._replace(best=best)
    return search._replace(points=confine(search.points), incumbent=incumbent, race=race)


@jax.jit
@each_problem
def _linear(search: Search) -> Search:
    setup = dataclasses.replace(search.setup, space=search.setup.space.without_logarithms())
    return start_from_seed(setup, search.seed)


@functools.partial(jax.jit, static_argnums=2)
def _convert(search: Search, walls: jax.Array, dtype: np.dtype) -> Search:
    """For a search that is, or has just been, rounded to float32. Its points become `dtype`."""

    def floats_to(dtype: Any, tree: Tree) -> Tree:
        return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, tree)

    def convert(search: Search, walls: jax.Array) -> Search:
        space = dataclasses.replace(search.setup.space, lower=walls[0], upper=walls[1])
        if (logs := space.coordinates.logarithms) is not None:
            logs = logs._replace(lowest=logs.lowest_in_float32)
            coordinates = dataclasses.replace(space.coordinates, logarithms=logs)
            space = dataclasses.replace(space, coordinates=coordinates)
        setup = dataclasses.replace(floats_to(float, search.setup), space=floats_to(dtype, space))
        like = jax.eval_shape(start_from_seed, setup, search.seed)
        search = search._replace(setup=setup)
        return confined(jax.tree.map(lambda leaf, kind: leaf.astype(kind.dtype), search, like))

    return each_problem(convert)(search, walls)
