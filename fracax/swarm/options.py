"""Turns the user's options into a checked `Setup`."""

import dataclasses
import math
import numbers
from typing import Any

import jax
import numpy as np

from fracax.swarm import racing
from fracax.swarm.adaptive.method import Adaptive, default_batch_size, default_swarm_size
from fracax.swarm.bounds import Checks, Region
from fracax.swarm.layout import as_arrays
from fracax.swarm.method import Method
from fracax.swarm.published import LEAPFROG_STEPS, STEP_SIZE, Published
from fracax.swarm.space import Space

MAX_EVALS = 2**31 - 1
# Points held at once, times dimensions. The working arrays come to about ten times this.
MAX_NUMBERS = 2**28


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Setup:
    """All that is fixed during a solve. Only a change to a static field compiles again."""

    space: Space
    max_evals: jax.Array
    stall_evals: jax.Array
    target: jax.Array | None
    equality_tol: jax.Array
    valid: jax.Array
    method: Method = dataclasses.field(metadata={"static": True})
    stochastic: bool = dataclasses.field(metadata={"static": True})
    history: int = dataclasses.field(metadata={"static": True})


def configure(
    lower: Any,
    upper: Any,
    *,
    x0: Any = None,
    scale: Any = None,
    population: Any = None,
    integer: Any = None,
    max_evals: Any = None,
    target: Any = None,
    stall_evals: Any = None,
    equality_tol: Any = 1e-4,
    stochastic: bool = False,
    history: int = 0,
    shares: int = 1,
    **method_options: Any,
) -> Setup:
    """The options are those of `hmc_pso`. A batch must split into `shares` equal parts."""
    region, checks = Region(lower, upper, x0, scale, population, integer), Checks()
    dims = region.layout.dims
    method = _method(dims, region.num_starts, shares, **method_options)
    if method.batch_size % shares:
        raise ValueError(
            f"A batch of {method.batch_size} points does not split evenly among {shares} devices. "
            "Change `popsize`, or leave it out."
        )
    history = static_count("history", history, least=0)
    held = method.swarm_size + method.batch_size + history * (method.batch_size + 1)
    if held * dims > MAX_NUMBERS:
        raise ValueError(
            f"{held:,} points of {dims:,} dimensions pass the limit of {MAX_NUMBERS:,} numbers. "
            "Lower `popsize` or `history`, or search fewer dimensions."
        )

    batches = first_batches(method, region.num_starts) + racing.SHORTEST * stochastic
    least = batches * method.batch_size
    if max_evals is None:
        max_evals = max(min(30_000 * dims, 1_500_000), 100 * least)
    if target is not None:
        target = _scalar("target", target)
        checks.require(target == target, lambda _: "`target` is NaN.")
    equality_tol = _scalar("equality_tol", equality_tol)
    checks.require(equality_tol >= 0, lambda _: "`equality_tol` must not be negative.")
    space = region.build(checks)
    max_evals = _evaluations(checks, "max_evals", max_evals, least)
    stall_evals = _evaluations(
        checks, "stall_evals", MAX_EVALS if stall_evals is None else stall_evals, 1
    )
    return Setup(
        space,
        max_evals,
        stall_evals,
        target,
        equality_tol,
        checks.valid,
        method,
        bool(stochastic),
        history,
    )


def first_batches(method: Method, num_starts: int) -> int:
    """How many batches it takes to evaluate the user's starting points."""
    return max(1, math.ceil(num_starts / method.batch_size))


def static_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) and (value or least):
        raise TypeError(f"`{name}` is a count, not a switch: give a whole number.")
    if not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"`{name}` sets a shape, so it must be a whole number; got {value!r}.")
    if value < least:
        raise ValueError(f"`{name}` must be at least {least}, got {value}.")
    return int(float(value))


def _method(
    dims: int,
    num_starts: int,
    shares: int,
    *,
    adapt: bool = True,
    popsize: int | None = None,
    hmc: bool = True,
    swarm: bool = True,
    leapfrog_steps: int | None = None,
    step_size: float | None = None,
) -> Method:
    if not swarm and not (adapt and hmc):
        raise ValueError("`swarm=False` needs `adapt=True` and `hmc=True`.")
    if adapt:
        if leapfrog_steps is not None or step_size is not None:
            raise ValueError("`leapfrog_steps` and `step_size` apply only with `adapt=False`.")
        batch = _round_up(default_batch_size(dims), math.lcm(2, shares))
        batch = batch if popsize is None else static_count("popsize", popsize, 4)
        if batch % 2:
            raise ValueError(f"`popsize` must be even, since orbits give pairs; got {batch}.")
        size = _round_up(max(default_swarm_size(dims), num_starts), batch)
        return Adaptive(batch, size, bool(hmc), bool(swarm))

    steps = LEAPFROG_STEPS if leapfrog_steps is None else leapfrog_steps
    steps = static_count("leapfrog_steps", steps, 1) if hmc else 0
    size = _round_up(max(100, num_starts) + steps, shares) - steps
    size = size if popsize is None else static_count("popsize", popsize, 1)
    if size < num_starts:
        raise ValueError(f"`popsize` is {size}, but there are {num_starts} starting points.")
    step_size = STEP_SIZE if step_size is None else step_size
    if isinstance(step_size, jax.core.Tracer) or not 0 < step_size < math.inf:
        raise ValueError(f"`step_size` must be a concrete positive number, got {step_size}.")
    return Published(size, steps, float(step_size))


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _scalar(name: str, value: Any) -> Any:
    array = as_arrays(name, value)
    if getattr(array, "shape", None) != ():
        raise ValueError(f"`{name}` must be a scalar. Use `jax.vmap` for one for each problem.")
    return array.astype(float)


def _evaluations(checks: Checks, name: str, value: Any, least: int) -> Any:
    count = _scalar(name, value)
    checks.require(
        count >= least, lambda _: f"`{name}` is {value}, but this search needs at least {least}."
    )
    checks.require(
        count <= float(MAX_EVALS),
        lambda _: f"`{name}` is {value}, past the limit of {MAX_EVALS:,}.",
    )
    # From the original, since float32 would round a traced count.
    return (value if isinstance(value, jax.core.Tracer) else count).astype(np.int32)
