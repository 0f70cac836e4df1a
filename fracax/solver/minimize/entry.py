"""The call itself."""

import dataclasses
import functools
import math
import numbers
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from fracax.solver.minimize import task
from fracax.solver.minimize import workers as pools
from fracax.solver.minimize.domain import Named, Vector
from fracax.solver.minimize.journal import Journal
from fracax.solver.minimize.study import Study, StudyResult
from fracax.solver.search.options import RunOptions, SearchOptions
from fracax.solver.search.portable import in_python, to_numpy
from fracax.solver.search.setup import configure, region_of
from fracax.solver.search.sizes import usual_batch_size
from fracax.solver.search.state import Search, start

_EVALS_PER_DIMENSION = 1000


def minimize(
    fun: Callable[..., Any],
    bounds: Any,
    *,
    args: Any = (),
    x0: Any = None,
    max_evals: int | None = None,
    seed: int = 0,
    workers: int | Executor = 1,
    checkpoint: str | os.PathLike | None = None,
    at_once: int | None = None,
    constraints: Any = None,
    equalities: Any = None,
    equality_tol: float = 1e-4,
    target: float | None = None,
    stall_evals: int | None = None,
    max_seconds: float | None = None,
    callback: Callable[[StudyResult], Any] | None = None,
    progress: bool = False,
    stochastic: bool = False,
    scale: Any = None,
    integer: Any = None,
    categorical: Any = None,
    log: Any = None,
    optima: int = 0,
) -> StudyResult:
    """Minimizes a plain Python function, such as a simulator or a training run.

    Args:
        fun: `fun(x, *args)` returns a number, or NaN or `None` where it fails. Unless it is
            `stochastic`, it never gets the same `x` twice.
        bounds: A list of pairs or of `Range`, or SciPy's `Bounds`: `x` is then a float64 array. Or
            a dict of pairs, `Range` and `Choice`: `x` is then a dict with the same keys.
        args: Further arguments of `fun`, and of constraints that are plain functions.
        x0: A point to evaluate first.
        max_evals: The budget. By default 1,000 for each parameter.
        seed: With one worker, a seed always gives the same search.
        workers: How many processes, -1 for one on each core, or any `concurrent.futures.Executor`.
            With 1, `fun` runs in this process.
        checkpoint: A folder that keeps the search. The same call goes on from it.
        at_once: How many points run at a time. By default the executor's `max_workers` or, if it
            has none, this machine's cores.
        constraints: A function that is feasible where it is at most 0, one of SciPy's constraint
            objects or dicts, or a list of these.
        equalities: A function that must be within `equality_tol` of 0.
        equality_tol: How far from 0 an equality may be.
        target: Stop at a feasible value this low.
        stall_evals: Stop after this many evaluations with no better point.
        max_seconds: Start no point after this long.
        callback: `callback(result)` follows each evaluation, and returns `True` to stop.
        progress: Show a progress bar. Needs `fracax[progress]`.
        stochastic: `fun` is random. At least 4 batches, and about a ninth of the budget, go to
            choosing and measuring the answer.
        scale: As in `hmc_pso`, for an array. An open side of the box needs it, and `x0`.
        integer: Likewise.
        categorical: Likewise.
        log: Likewise.
        optima: Also return this many distinct optima. For a dict, `optima.x` is a list of dicts,
            with `None` for those that were not found.

    Returns:
        A `StudyResult`. Points that are running when the search stops are waited for.

    Raises:
        Exception: Whatever `fun` raised, with a note of its point. Its `result` has every
            evaluation so far, as does that of a `KeyboardInterrupt`.

    Examples:
        >>> from fracax import Choice, Range, minimize
        >>> def cost(x):
        ...     return abs(x["layers"] - 3) + (x["rate"] > 0.1) + (x["kind"] != "wide")
        >>> bounds = {
        ...     "rate": (1e-5, 1),
        ...     "layers": Range(1, 8, integer=True),
        ...     "kind": Choice(["deep", "wide"]),
        ... }
        >>> result = minimize(cost, bounds, max_evals=40)
        >>> result.fun, result.x["kind"]
        (0.0, 'wide')
    """
    if not callable(fun):
        raise TypeError(f"`fun` must be a function, got {fun!r}.")
    if not isinstance(seed, numbers.Integral):
        raise TypeError(f"`seed` must be a whole number, got {seed!r}.")
    watching = RunOptions(progress=progress, max_seconds=max_seconds, callback=callback)
    args, at_once = args if isinstance(args, tuple) else (args,), pools.count(workers, at_once)
    job = functools.partial(task.evaluate, fun, task.as_rules(constraints, equalities, args))

    domain = Named(bounds) if isinstance(bounds, Mapping) else Vector(bounds)
    given = {"scale": scale, "integer": integer, "categorical": categorical, "log": log}
    given = {name: value for name, value in given.items() if value is not None}
    if clash := [n for n in given if isinstance(domain, Named) or any(domain.options.get(n, ()))]:
        raise TypeError(f"`{clash[0]}` is for plain pairs or `Bounds`. Use `Range` and `Choice`.")
    options = SearchOptions(
        x0=None if x0 is None else domain.encode(x0),
        target=target,
        stall_evals=stall_evals,
        equality_tol=equality_tol,
        stochastic=stochastic,
        optima=optima,
        **domain.options | given,
    )
    lower = np.atleast_1d(domain.lower) if x0 is None else domain.lower
    region = region_of(lower, domain.upper, options)
    dims = region.layout.dims
    budget = _EVALS_PER_DIMENSION * dims if max_evals is None else max_evals
    # A race of a random objective takes whole batches, so there they stay small.
    batch_size = max(usual_batch_size(dims), 0 if stochastic else 2 * math.ceil(at_once / 2))

    def begin(num_constraints: int, num_equalities: int, popsize: int = batch_size) -> Search:
        sized = dataclasses.replace(options, max_evals=budget, popsize=popsize)
        with in_python():
            setup = configure(region, sized, by_points=True)
            setup = setup.with_method(
                num_constraints=num_constraints, num_equalities=num_equalities
            )
            return to_numpy(start(setup, jax.random.key(seed)))

    journal = None if checkpoint is None else Journal(checkpoint, domain.describe())
    study = Study(begin, domain, journal, watching)
    with pools.executor(workers) as executor:
        return study.run(executor, job, args, at_once)
