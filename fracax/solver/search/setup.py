"""Turns the user's options into a checked `Setup`."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from fracax.solver.methods.method import Method
from fracax.solver.numerics.precision import default_float
from fracax.solver.problem.arrays import Array, as_arrays
from fracax.solver.problem.bounds import Region
from fracax.solver.problem.checks import Checks
from fracax.solver.problem.space import Space
from fracax.solver.search import racing
from fracax.solver.search.options import SearchOptions
from fracax.solver.search.sizes import choose_method

MAX_EVALS = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Setup:
    """All that is fixed during a search. Only a change to a static field compiles again."""

    space: Space
    max_evals: jax.Array
    stall_evals: jax.Array
    target: jax.Array | None
    equality_tol: jax.Array
    valid: jax.Array
    method: Method = dataclasses.field(metadata={"static": True})
    history: int = dataclasses.field(metadata={"static": True})

    @property
    def first_batches(self) -> int:
        """How many batches it takes to evaluate the user's starting points."""
        starts = self.space.starts
        return _first_batches(self.method, 0 if starts is None else starts.shape[-1])

    def with_method(self, **changes: Any) -> "Setup":
        return dataclasses.replace(self, method=dataclasses.replace(self.method, **changes))


def region_of(lower: Any, upper: Any, options: SearchOptions) -> Region:
    # The published algorithm stays as it is.
    log = False if options.log is None and not options.adapt else options.log
    return Region(
        lower,
        upper,
        options.x0,
        options.scale,
        options.population,
        log,
        integer=options.integer,
        categorical=options.categorical,
    )


def configure(
    region: Region, options: SearchOptions, devices: int = 1, by_points: bool = False
) -> Setup:
    """In the precision that JAX is set to. A search `by_points` can stop within a batch."""
    checks, dims, dtype = Checks(), region.layout.dims, default_float()
    method = choose_method(options, dims, region.num_starts, devices)
    batches = _first_batches(method, region.num_starts) + racing.SHORTEST * bool(options.stochastic)
    least, max_evals, stall_evals = (
        batches * method.batch_size,
        options.max_evals,
        options.stall_evals,
    )
    if by_points and not options.stochastic:
        least = 1
    if max_evals is None:
        max_evals = max(min(30_000 * dims, 1_500_000), 100 * least)
    equality_tol = _threshold(checks, "equality_tol", options.equality_tol, dtype)
    checks.require(equality_tol >= 0, lambda _: "`equality_tol` must not be negative.")
    return Setup(
        target=None
        if options.target is None
        else _threshold(checks, "target", options.target, dtype),
        equality_tol=equality_tol,
        space=region.build(checks, min(region.widest, dtype)),
        max_evals=evaluations(checks, "max_evals", max_evals, least),
        stall_evals=evaluations(
            checks, "stall_evals", MAX_EVALS if stall_evals is None else stall_evals, 1
        ),
        valid=checks.valid,
        method=method,
        history=int(options.history),
    )


def evaluations(checks: Checks, name: str, value: Any, least: Any) -> Array:
    """A checked count of evaluations."""
    count = _scalar(name, value)
    checks.require(
        count >= least,
        lambda _: f"`{name}` is {value}, but this search needs at least {np.max(least)}.",
    )
    checks.require(
        count <= float(MAX_EVALS),
        lambda _: f"`{name}` is {value}, past the limit of {MAX_EVALS:,}.",
    )
    # From the original, since float32 would round a traced count.
    return (value if isinstance(value, jax.core.Tracer) else count).astype(np.int32)


def _first_batches(method: Method, num_starts: int) -> int:
    return max(1, math.ceil(num_starts / method.batch_size))


def _scalar(name: str, value: Any) -> Array:
    array = as_arrays(name, value)
    if getattr(array, "shape", None) != ():
        raise ValueError(f"`{name}` must be a scalar. Use `jax.vmap` for one for each problem.")
    return array.astype(float)


@np.errstate(over="ignore")
def _threshold(checks: Checks, name: str, value: Any, dtype: np.dtype) -> Array:
    exact = _scalar(name, value)
    checks.require(exact == exact, lambda _: f"`{name}` is NaN.")
    checks.require(
        (exact == 0) | (abs(exact) >= np.finfo(dtype).tiny),
        lambda _: (
            f"`{name}` is {value}, which is 0 in {dtype}. Rescale the problem, or enable "
            "`jax_enable_x64`."
        ),
    )
    return exact.astype(dtype)
