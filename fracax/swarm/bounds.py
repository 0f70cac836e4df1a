"""Checks the user's description of the search space and builds a `Space` from it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fracax.swarm.layout import Array, Layout, as_arrays, namespace
from fracax.swarm.space import Space

# Where the box is open, searches start within this many scales of `x0`.
_OPEN_RADIUS = 2.5


class Checks:
    """Raises on a concrete fault. Traced ones add up in `valid`, which becomes a status."""

    def __init__(self) -> None:
        self.valid: Any = np.True_

    def require(self, holds: Any, message: Callable[[int], str]) -> None:
        """`message` gets the index, along the last axis, of the first fault."""
        if isinstance(holds, jax.core.Tracer):
            self.valid = self.valid & holds.all()
        elif not np.all(holds):
            raise ValueError(message(int(np.argwhere(~np.atleast_1d(holds))[0, -1])))


class Region:
    """The arguments that describe the space. Their sizes are known before `build` allocates."""

    def __init__(self, lower: Any, upper: Any, x0: Any, scale: Any, population: Any, integer: Any):
        self.dtype = (
            _float_dtype(x0) or _float_dtype((lower, upper, population)) or _default_float()
        )
        self.lower, self.upper = (
            as_arrays("lower", lower, -np.inf),
            as_arrays("upper", upper, np.inf),
        )
        self.x0, self.population = as_arrays("x0", x0), as_arrays("population", population)
        self.scale, self.integer = as_arrays("scale", scale), as_arrays("integer", integer)
        self.population_size = 0
        if population is not None:
            sizes = {leaf.shape[:1] for leaf in jax.tree.leaves(self.population)}
            if len(sizes) != 1 or sizes & {(), (0,)}:
                raise ValueError("`population` must stack one or more points on a leading axis.")
            (self.population_size,) = sizes.pop()
        if x0 is not None:
            self.layout = Layout.of(self.x0)
        elif population is not None:
            self.layout = Layout.of(self.population, batch_axes=1)
        else:
            self.layout = Layout.of_bounds(self.lower, self.upper)
        if self.layout.dims == 0:
            raise ValueError("There is nothing to search: `x` has no coordinates.")

    @property
    def num_starts(self) -> int:
        return self.population_size + (self.x0 is not None)

    def build(self, checks: Checks) -> Space:
        # Values past the dtype's range become infinite, and the checks then name them.
        with np.errstate(over="ignore", invalid="ignore"):
            return self._build(checks)

    def _build(self, checks: Checks) -> Space:
        at = self.layout.label
        lower, upper = self._flat("lower"), self._flat("upper")
        checks.require(lower < np.inf, lambda i: f"`lower{at(i)}` is {lower[i]}.")
        checks.require(upper > -np.inf, lambda i: f"`upper{at(i)}` is {upper[i]}.")
        checks.require(
            lower <= upper,
            lambda i: f"`lower{at(i)}` exceeds `upper{at(i)}`: {lower[i]} > {upper[i]}.",
        )
        integer = None if self.integer is None else self._integer_mask(checks)
        if integer is not None:
            lower, upper = self._whole_bounds(checks, integer, lower, upper)
        lower, upper = lower.astype(self.dtype), upper.astype(self.dtype)
        starts = self._starts(checks, lower, upper, integer)

        scale, near, far = None, lower, upper
        xp = namespace(lower, upper, integer, starts, *jax.tree.leaves(self.scale))
        if self.scale is not None:
            if self.x0 is None:
                raise ValueError("`scale` is the spread about `x0`, so it needs an `x0`.")
            scale = self._flat("scale").astype(self.dtype)
            checks.require(
                (scale > 0) & (scale < np.inf),
                lambda i: f"`scale{at(i)}` must be positive and finite.",
            )
            near = xp.where(lower > -np.inf, lower, starts[0] - _OPEN_RADIUS * scale)
            far = xp.where(upper < np.inf, upper, starts[0] + _OPEN_RADIUS * scale)
        for name, edge in (("lower", near), ("upper", far)):
            checks.require(
                abs(edge) < np.inf,
                lambda i, name=name: (  # type: ignore[misc]
                    f"`{name}{at(i)}` is missing, or infinite in {self.dtype}. Give a finite "
                    "bound, or an `x0` and a `scale`."
                ),
            )

        largest = np.finfo(self.dtype).max
        if integer is not None:
            largest = xp.where(integer, self.dtype.type(self._largest_whole), largest)
        return Space(
            lower=xp.maximum(lower, -largest),
            upper=xp.minimum(upper, largest),
            middle=near / 2 + far / 2,
            radius=far / 2 - near / 2,
            scale=scale,
            starts=None if starts is None else starts.T,
            integer=integer,
            layout=self.layout,
        )

    @property
    def _largest_whole(self) -> int:
        # One short of the limit, so that the first inexact integer cannot round into range.
        return 2 ** (np.finfo(self.dtype).nmant + 1) - 1

    def _flat(self, name: str, batch: tuple[int, ...] = ()) -> Array:
        return self.layout.flatten(name, getattr(self, name), batch)

    def _integer_mask(self, checks: Checks) -> Array:
        flags = self._flat("integer")
        checks.require(
            (flags == 0) | (flags == 1),
            lambda i: f"`integer{self.layout.label(i)}` must be True or False, not an index.",
        )
        return flags == 1

    def _whole_bounds(
        self, checks: Checks, integer: Array, lower: Array, upper: Array
    ) -> tuple[Array, Array]:
        at, xp = self.layout.label, namespace(integer, lower, upper)
        lower = xp.where(integer, xp.ceil(lower), lower)
        upper = xp.where(integer, xp.floor(upper), upper)
        checks.require(lower <= upper, lambda i: f"The bounds of `x{at(i)}` hold no integer.")
        sizes = abs(xp.stack([lower, upper]))
        checks.require(
            ~integer | (sizes <= self._largest_whole) | (sizes == np.inf),
            lambda i: (
                f"The bounds of `x{at(i)}` pass {self._largest_whole}, beyond which {self.dtype} "
                "skips integers. Narrow or shift them, or enable `jax_enable_x64`."
            ),
        )
        return lower, upper

    def _starts(self, checks: Checks, lower: Array, upper: Array, integer: Array) -> Array:
        def checked(name: str, batch: tuple[int, ...]) -> Array:
            rows = self._flat(name, batch).astype(self.dtype).reshape(-1, self.layout.dims)
            checks.require(
                (rows >= lower[None]) & (rows <= upper[None]) & (abs(rows) < np.inf),
                lambda i: f"`{name}` is outside the bounds, or NaN, at `x{self.layout.label(i)}`.",
            )
            if integer is not None:
                checks.require(
                    ~integer[None] | ((rows % 1 == 0) & (abs(rows) <= self._largest_whole)),
                    lambda i: (
                        f"`{name}` must be a whole number up to {self._largest_whole} at the "
                        f"integer coordinate `x{self.layout.label(i)}`."
                    ),
                )
            return rows

        parts = [] if self.x0 is None else [checked("x0", ())]
        if self.population is not None:
            parts.append(checked("population", (self.population_size,)))
        return namespace(*parts).concatenate(parts) if parts else None


def _default_float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def _float_dtype(tree: Any) -> np.dtype | None:
    """The widest float among arrays, at least float32. Python numbers have no say."""
    sizes = [
        leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
        if isinstance(leaf, np.ndarray | np.generic | jax.Array)
        and jnp.issubdtype(leaf.dtype, jnp.floating)
    ]
    if not sizes:
        return None
    return _default_float() if max(sizes) > 4 else np.dtype(np.float32)
