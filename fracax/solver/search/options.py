"""The options of every entry point, declared once."""

import dataclasses
import difflib
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from jax.sharding import Mesh
from jax.typing import ArrayLike

from fracax.solver.search.result import Result

Function = TypeVar("Function", bound=Callable)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What is searched, how, and for how long. Keywords of `hmc_pso` and `stepwise.init`.

    Attributes:
        x0: A point to start from. The result is never worse.
        scale: The standard deviation of the first points about `x0`.
        population: More points to start from, stacked on a leading axis.
        integer: Booleans shaped like `x`. Those coordinates are always whole, in a float dtype.
        categorical: Likewise, for whole numbers that only name their alternatives, in no order.
        log: Booleans shaped like `x`: those coordinates are searched on a log scale. With `None`,
            for one or for all, positive bounds at a ratio of 1,000 or more get both scales.
        max_evals: The budget. By default 30,000 for each dimension, up to 1.5 million.
        target: Stop at a feasible value this low.
        stall_evals: Stop after this many evaluations with no better point.
        equality_tol: How far from 0 an equality may be.
        stochastic: `fun` is random, and is called as `fun(x, key, *args)` with a fresh key. About
            a ninth of the budget goes to choosing and measuring the answer.
        adapt: Tune the search while it runs. `False` is the algorithm as published.
        popsize: Points in each batch: an even number, by default `4 + 3 log(dimensions)`. With
            `adapt=False`, the number of swarm particles, by default 100.
        hmc: `False` leaves the swarm alone; with `adapt=False` that is plain EM-PSO.
        swarm: `False` leaves the HMC particles alone. Needs `adapt=True`.
        leapfrog_steps: With `adapt=False`, the points of each trajectory; by default 100.
        step_size: With `adapt=False`, the leapfrog step in the units of `x`; by default 0.001.
        optima: Also return this many distinct optima, in `result.optima`. Runs that cannot beat
            the best are then finished too, which slows the search for that.
        history: Keep up to this many snapshots of the search in `result.history`.
    """

    x0: Any = None
    scale: Any = None
    population: Any = None
    integer: Any = None
    categorical: Any = None
    log: Any = None
    max_evals: ArrayLike | None = None
    target: ArrayLike | None = None
    stall_evals: ArrayLike | None = None
    equality_tol: ArrayLike = 1e-4
    stochastic: bool = False
    adapt: bool = True
    popsize: int | None = None
    hmc: bool = True
    swarm: bool = True
    leapfrog_steps: int | None = None
    step_size: float | None = None
    optima: int = 0
    history: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How the objective is called and watched. Keywords of `hmc_pso` and `stepwise.run`.

    Attributes:
        args: Further arguments of `fun`, `constraints` and `equalities`, in a tuple.
        constraints: `constraints(x, *args)` returns numbers, feasible where all are at most 0.
        equalities: `equalities(x, *args)` returns numbers that must be within `equality_tol` of 0.
        gradient: Also use `jax.grad(fun)`. A gradient counts as one evaluation.
        chunk_size: Evaluate at most this many points at once on a device, to bound memory.
        mesh: Share each batch out among this mesh's devices. Their number must divide the
            batch's size; `hmc_pso` rounds the default `popsize` up to suit.
        progress: Show a progress bar. Needs `fracax[progress]`.
        max_seconds: Stop after this long, not counting compilation. Only outside `jit`.
        callback: `callback(result)` sees the best point so far, and returns `True` to stop. It is
            called after the first batch, at growing intervals of up to a fifth of a second or one
            batch, and at the end. Only outside `jit`.
    """

    args: Any = ()
    constraints: Callable[..., Any] | None = None
    equalities: Callable[..., Any] | None = None
    gradient: bool = False
    chunk_size: int | None = None
    mesh: Mesh | None = None
    progress: bool = False
    max_seconds: float | None = None
    callback: Callable[[Result], Any] | None = None

    def __post_init__(self) -> None:
        if self.chunk_size is not None:
            object.__setattr__(self, "chunk_size", static_count("chunk_size", self.chunk_size, 1))
        if self.mesh is not None and not isinstance(self.mesh, Mesh):
            raise TypeError(f"`mesh` must be a mesh, as from `jax.make_mesh`; got {self.mesh!r}.")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"`callback` must be a function of a result, got {self.callback!r}.")
        seconds = math.inf if self.max_seconds is None else self.max_seconds
        if not isinstance(seconds, numbers.Real) or isinstance(seconds, bool):
            raise TypeError(f"`max_seconds` must be a Python number, got {seconds!r}.")
        if not seconds >= 0:
            raise ValueError(f"`max_seconds` must not be negative, got {seconds}.")

    @property
    def num_devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size


_TAKEN_BY = {SearchOptions: "stepwise.init", RunOptions: "stepwise.run"}


def parse(caller: str, given: dict[str, Any], *kinds: type) -> list[Any]:
    """Deals the keywords out to one instance of each kind."""
    known = [name for kind in kinds for name in _names(kind)]
    for name in given:
        if name not in known:
            hints = [
                f"Pass it to `{to}`." for kind, to in _TAKEN_BY.items() if name in _names(kind)
            ]
            hints += [f"Did you mean `{near}`?" for near in difflib.get_close_matches(name, known)]
            hint = hints[0] if hints else f"Its options are {', '.join(known)}."
            raise TypeError(f"`{caller}` has no option `{name}`. {hint}")
    return [kind(**{name: given[name] for name in _names(kind) & given.keys()}) for kind in kinds]


def takes(*kinds: type) -> Callable[[Function], Function]:
    """Spells a function's `**options` out in its signature and in its docstring."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        options = [p for kind in kinds for p in inspect.signature(kind).parameters.values()]
        options = [option for option in options if option.name not in signature.parameters]
        own = list(signature.parameters.values())[:-1]
        function.__signature__ = signature.replace(parameters=own + options)
        rows = "".join((inspect.getdoc(kind) or "").partition("Attributes:")[2] for kind in kinds)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:{rows}"
        return function

    return decorate


def static_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) and (value or least):
        raise TypeError(f"`{name}` is a count, not a switch: give a whole number.")
    if not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"`{name}` sets a shape, so it must be a whole number; got {value!r}.")
    if value < least:
        raise ValueError(f"`{name}` must be at least {least}, got {value}.")
    return int(float(value))


def _names(kind: Any) -> Any:
    return kind.__dataclass_fields__.keys()
