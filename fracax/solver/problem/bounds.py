"""Checks the user's description of the search space and builds a `Space` from it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem import logarithms, walls
from fracax.solver.problem.arrays import Array, as_arrays, namespace
from fracax.solver.problem.checks import Checks
from fracax.solver.problem.coordinates import Coordinates
from fracax.solver.problem.layout import Layout
from fracax.solver.problem.space import Space

# Where the box is open, searches start within this many scales of `x0`.
_OPEN_RADIUS = 2.5


class Region:
    """The arguments that describe the space. Their sizes are known before `build` allocates."""

    def __init__(
        self, lower: Any, upper: Any, x0: Any, scale: Any, population: Any, log: Any, **kinds: Any
    ):
        """`kinds` are `integer` and `categorical`."""
        # What `x` is under `jax_enable_x64`.
        self.widest = np.dtype(
            _float_dtype(x0) or _float_dtype((lower, upper, population)) or float
        )
        self.typed = {"lower": lower, "upper": upper}
        self.x0, self.population = as_arrays("x0", x0), as_arrays("population", population)
        self.scale, self.log = as_arrays("scale", scale), as_arrays("log", log, np.nan)
        self.kinds = {name: as_arrays(name, flags) for name, flags in kinds.items()}
        if upper is None:
            _refuse_pairs(lower, self.x0)
        self.lower = as_arrays("lower", lower, -np.inf)
        self.upper = as_arrays("upper", upper, np.inf)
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

    @property
    def walls(self) -> Array:
        """The lower bounds and the upper, as they were given."""
        return namespace(self.lower, self.upper).stack([self._flat("lower"), self._flat("upper")])

    # Values past the dtype's range become infinite, and the checks then name them.
    @np.errstate(over="ignore", invalid="ignore")
    def build(self, checks: Checks, dtype: np.dtype) -> Space:
        at = self.layout.label
        lower, upper = self._flat("lower"), self._flat("upper")
        for name, bound in (("lower", lower), ("upper", -upper)):
            checks.require(
                bound.astype(dtype) < np.inf,
                lambda i, name=name: f"`{name}{at(i)}` is {self._flat(name)[i]} in {dtype}.",  # type: ignore[misc]
            )
        checks.require(
            lower.astype(dtype) <= upper.astype(dtype),
            lambda i: f"`lower{at(i)}` exceeds `upper{at(i)}`: {lower[i]} > {upper[i]}.",
        )
        integer, categorical = self._mask(checks, "integer"), self._mask(checks, "categorical")
        if categorical is not None:
            integer = categorical if integer is None else integer | categorical
            checks.require(
                ~categorical | ((lower > -np.inf) & (upper < np.inf)),
                lambda i: f"`x{at(i)}` is categorical, so it needs both bounds.",
            )
        low, high = self._walls(checks, lower, upper, integer, dtype)
        if integer is not None:
            xp = namespace(lower, upper, integer)
            lower = xp.where(integer, xp.ceil(lower), lower)
            upper = xp.where(integer, xp.floor(upper), upper)
        starts = self._starts(checks, lower, upper, integer, dtype)
        scale, logs = self._scale(checks, dtype), None
        if (knee := self._knee(checks, lower, upper, categorical, dtype)) is not None:
            logs = self._logarithms(knee, low, starts, integer)
            if scale is not None:
                scale = scale / logarithms.slope(knee, starts[0])
            encode = functools.partial(logarithms.encode, knee)
            lower, low, starts = jax.tree.map(encode, (lower, low.astype(float), starts))
            low = low.astype(dtype)
        near, far = self._starting_region(checks, lower, upper, starts, scale, dtype)
        if categorical is not None:
            far = namespace(categorical, near, far).where(categorical, near, far)
        middle, radius, scale, starts = jax.tree.map(
            lambda array: array.astype(dtype),
            (near / 2 + far / 2, far / 2 - near / 2, scale, None if starts is None else starts.T),
        )
        coordinates = Coordinates(integer, self.layout, categorical, logs)
        return Space(low, high, middle, radius, scale, starts, coordinates)

    def _flat(self, name: str, batch: tuple[int, ...] = ()) -> Array:
        return self.layout.flatten(name, getattr(self, name), batch)

    def _mask(self, checks: Checks, name: str) -> Array:
        if self.kinds[name] is None:
            return None
        flags = self.layout.flatten(name, self.kinds[name])
        checks.require(
            (flags == 0) | (flags == 1),
            lambda i: f"`{name}{self.layout.label(i)}` must be True or False, not an index.",
        )
        return flags == 1

    def _knee(
        self, checks: Checks, lower: Array, upper: Array, categorical: Array, dtype: np.dtype
    ) -> Array:
        """`None` if every coordinate is known to be linear."""
        at, flags = self.layout.label, self.layout.flatten("log", self.log)
        log, is_open = flags == 1, flags != flags
        ordered = True if categorical is None else ~categorical
        checks.require(
            log | is_open | (flags == 0), lambda i: f"`log{at(i)}` must be True, False or None."
        )
        checks.require(~log | ordered, lambda i: f"`x{at(i)}` is both categorical and `log`.")
        checks.require(
            ~log | logarithms.is_possible(lower, upper),
            lambda i: (
                f"`x{at(i)}` has a log scale, so its bounds must be positive and at most 1e30; "
                f"got {lower[i]} and {upper[i]}."
            ),
        )
        xp = namespace(lower, upper, categorical, flags)
        knee = xp.where(log, upper, 0)
        # Traced bounds may turn out to be wide, unless the lower ones are known not to be positive.
        may_be_wide = is_open if is_traced(lower) else is_open & (lower > 0)
        if is_traced(flags) or may_be_wide.any():
            knee = xp.where(is_open & ordered, logarithms.automatic_knee(lower, upper), knee)
        elif not log.any():
            return None
        return knee.astype(dtype) if is_traced(knee) or knee.any() else None

    def _logarithms(
        self, knee: Array, low: Array, starts: Array, integer: Array
    ) -> logarithms.Logarithms:
        coarse = walls.round_inward(self.layout, "lower", self.typed["lower"], np.dtype("float32"))
        if integer is not None:
            coarse = namespace(integer, low, coarse).where(integer, low, coarse)
        start = low if starts is None else starts[0]
        return logarithms.Logarithms(*(a.astype(knee.dtype) for a in (knee, low, start, coarse)))

    def _walls(
        self, checks: Checks, lower: Array, upper: Array, integer: Array, dtype: np.dtype
    ) -> tuple[Array, Array]:
        low, high = (
            walls.round_inward(self.layout, name, bound, dtype)
            for name, bound in self.typed.items()
        )
        if integer is not None:
            low, high = walls.round_to_whole(checks, self.layout, integer, low, high)
        if dtype == np.float32 and _float_dtype(self.typed) != dtype:
            xp = namespace(lower, upper, integer)
            real = [b if integer is None else xp.where(integer, 0.0, b) for b in (lower, upper)]
            walls.check_resolution(checks, self.layout, real[0], real[1], dtype)
        # Equal bounds have no inside to round into.
        xp, fixed = namespace(low, high), lower.astype(dtype)
        return xp.where(low > high, fixed, low), xp.where(low > high, fixed, high)

    def _starts(
        self, checks: Checks, lower: Array, upper: Array, integer: Array, dtype: np.dtype
    ) -> Array:
        at, largest = self.layout.label, walls.largest_whole(dtype)

        def checked(name: str, batch: tuple[int, ...]) -> Array:
            rows = self._flat(name, batch).reshape(-1, self.layout.dims)
            # A start on a wall stays valid when either has been rounded.
            coarse = np.float32 if _float_dtype(getattr(self, name)) == np.float32 else dtype
            low, inside, high = (array.astype(coarse) for array in (lower[None], rows, upper[None]))
            checks.require(
                (inside >= low) & (inside <= high) & (abs(inside) < np.inf),
                lambda i: f"`{name}` is outside the bounds, or NaN, at `x{at(i)}`.",
            )
            if integer is not None:
                checks.require(
                    ~integer[None] | ((inside % 1 == 0) & (abs(rows) <= float(largest))),
                    lambda i: (
                        f"`{name}` must be a whole number up to {largest} at the integer "
                        f"coordinate `x{at(i)}`."
                    ),
                )
            return rows

        parts = [] if self.x0 is None else [checked("x0", ())]
        if self.population is not None:
            parts.append(checked("population", (self.population_size,)))
        return namespace(*parts).concatenate(parts) if parts else None

    def _scale(self, checks: Checks, dtype: np.dtype) -> Array:
        if self.scale is None:
            return None
        if self.x0 is None:
            raise ValueError("`scale` is the spread about `x0`, so it needs an `x0`.")
        scale = self._flat("scale")
        checks.require(
            (scale.astype(dtype) >= np.finfo(dtype).tiny) & (scale.astype(dtype) < np.inf),
            lambda i: f"`scale{self.layout.label(i)}` must be positive and finite in {dtype}.",
        )
        return scale

    def _starting_region(
        self,
        checks: Checks,
        lower: Array,
        upper: Array,
        starts: Array,
        scale: Array,
        dtype: np.dtype,
    ) -> tuple[Array, Array]:
        at, xp = self.layout.label, namespace(lower, upper, starts, scale)
        if scale is not None:
            lower = xp.where(lower.astype(dtype) > -np.inf, lower, starts[0] - _OPEN_RADIUS * scale)
            upper = xp.where(upper.astype(dtype) < np.inf, upper, starts[0] + _OPEN_RADIUS * scale)
        for name, edge in (("lower", lower), ("upper", upper)):
            checks.require(
                abs(edge.astype(dtype)) < np.inf,
                lambda i, name=name: (  # type: ignore[misc]
                    f"`{name}{at(i)}` is missing, or infinite in {dtype}. Give a finite bound, or "
                    "an `x0` and a `scale`."
                ),
            )
        return lower, upper


def _refuse_pairs(lower: Any, x0: Any) -> None:
    """SciPy takes both bounds in one argument."""
    if hasattr(lower, "lb") and hasattr(lower, "ub"):
        remedy = "bounds.lb, bounds.ub"
    else:
        leaves, like = jax.tree.leaves(as_arrays("lower", lower, -np.inf)), jax.tree.leaves(x0)
        if isinstance(lower, dict) and not like and {leaf.shape for leaf in leaves} == {(2,)}:
            remedy = "{k: b[0] for k, b in bounds.items()}, {k: b[1] for k, b in bounds.items()}"
        elif len(leaves) == 1 and leaves[0].shape[1:] == (2,) and all(a.ndim < 2 for a in like):
            remedy = "*zip(*bounds)"
        else:
            return
    raise ValueError(
        "`lower` seems to hold both bounds, and `upper` is missing. Pass them apart: "
        f"`hmc_pso(fun, {remedy}, key=key)`."
    )


def _float_dtype(tree: Any) -> type | None:
    """The widest float among arrays, at least float32. Python numbers have no say."""
    sizes = [
        leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
        if isinstance(leaf, np.ndarray | np.generic | jax.Array)
        and (leaf.dtype.kind == "f" or leaf.dtype == jnp.bfloat16)
    ]
    if not sizes:
        return None
    return np.float64 if max(sizes) > 4 else np.float32
