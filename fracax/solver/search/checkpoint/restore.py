"""What a checkpoint holds, and how it becomes a search again.

It has a description of the problem, a core that no participant affects, and under `seats` each
participant's state with its own revision. A participant that it lacks starts afresh.
"""

import os
from typing import Any

import jax
import numpy as np

from fracax.solver.methods import scheduler
from fracax.solver.methods.roster import ROSTER
from fracax.solver.search import stopping
from fracax.solver.search.checkpoint import format1
from fracax.solver.search.checkpoint.files import Contents, named_leaves
from fracax.solver.search.portable import confined, each_problem
from fracax.solver.search.state import Search

_ROUND_TRIP = 1e-13  # Through a logarithm.
_BASINS = "archive.basins.table"  # Not in the earliest files.
_KNEE = "setup.space.coordinates.logarithms.knee"
# The arrays of the setup that make the problem, by the arguments that they come from.
_PROBLEM = {
    "the top of the `log` scale": _KNEE,
    "`lower`": "setup.space.lower",
    "`upper`": "setup.space.upper",
    "`integer`": "setup.space.coordinates.integer",
    "`categorical`": "setup.space.coordinates.categorical",
    "`x0` or `population`": "setup.space.starts",
    "`scale`": "setup.space.scale",
    "`equality_tol`": "setup.equality_tol",
}


def contents(search: Search) -> Contents:
    revisions = {p.name: p.revision for p in scheduler.participants(search.setup.method)}
    return Contents({"problem": describe(search), "revisions": revisions}, named_leaves(search))


def describe(search: Search) -> dict[str, Any]:
    """The static part of the problem, in the words of the options."""
    setup, method = search.setup, search.setup.method
    layout = setup.space.coordinates.layout
    return {
        "the axes of `vmap`": list(search.status.shape),
        "the shape of `x`": dict(zip(layout.paths(), map(list, layout.shapes), strict=True)),
        "`adapt`": method.adapt,
        "`hmc`": method.hmc,
        "`swarm`": method.swarm,
        "`popsize`": method.batch_size if method.adapt else method.swarm_size,
        "`leapfrog_steps`": 0 if method.adapt else method.batch_size - method.swarm_size,
        "`step_size`": method.step_size,
        "`num_constraints`": method.num_constraints,
        "`num_equalities`": method.num_equalities,
        "`stochastic`": setup.method.stochastic,
        "`history`": setup.history,
        "`optima`": method.optima,
    }


def is_linear_only(stored: Contents, like: Search) -> bool:
    """Whether it has no log scales, where `like` has only those that nobody asked for."""
    space = like.setup.space
    logs, is_linear = space.coordinates.logarithms, _KNEE not in stored.arrays
    return (
        is_linear and logs is not None and not np.any((logs.knee == space.upper) & (logs.knee > 0))
    )


def restore(like: Search, stored: Contents, path: str | os.PathLike) -> Search:
    """The stored search, under the setup of `like`."""
    if stored.description["format"] == 1:
        stored = format1.upgrade(stored.arrays, contents(like), path)
    if differences := _differences(stored, contents(like)):
        raise ValueError(f"{path} is from another problem: {'; '.join(differences)}.")

    revisions = stored.description["revisions"]
    gradient = any(kind.uses_gradients and kind.name in revisions for kind in ROSTER)
    setup = like.setup.with_method(gradient=gradient)
    known = {p.name: p.revision for p in scheduler.participants(setup.method)}
    for name, revision in revisions.items():
        if known.get(name) != revision:
            raise ValueError(
                f"{path} has `{name}` at revision {revision}: it needs a newer fracax."
            )

    def fill(name: str, fresh: jax.Array) -> Any:
        part, *inside = name.split(".")
        if part == "seats" and inside[0] not in revisions:
            # The pending batch is a stored participant's.
            return np.zeros_like(fresh) if inside[1] == "turns" else fresh
        if part == "setup" or (name == _BASINS and name not in stored.arrays):
            return fresh
        array = stored.arrays.get(name)
        if array is None or array.shape != fresh.shape:
            raise ValueError(f"{path} is damaged: it has no `{name}` of shape {fresh.shape}.")
        return array.astype(fresh.dtype)

    fresh = _seat_everyone(like._replace(setup=setup))
    leaves = [fill(*pair) for pair in named_leaves(fresh).items()]
    return _resume(jax.tree.unflatten(jax.tree.structure(fresh), leaves))


@jax.jit
@each_problem
def _seat_everyone(search: Search) -> Search:
    seats = scheduler.seat_newcomers(search.setup.method, search.seats, search.context)
    return search._replace(seats=seats)


@jax.jit
@each_problem
def _resume(search: Search) -> Search:
    return stopping.reopen(confined(search))


def _differences(stored: Contents, given: Contents) -> list[str]:
    then, now = stored.description["problem"], given.description["problem"]
    found = [
        f"{name} was {old} and is {now[name]}" for name, old in then.items() if old != now[name]
    ]
    if found:
        return found
    for label, name in _PROBLEM.items():
        old, new = stored.arrays.get(name), given.arrays.get(name)
        if not _are_same(old, new):
            with np.printoptions(threshold=8):
                found.append(f"{label} was {_show(old)} and is {_show(new)}")
    return found


@np.errstate(over="ignore")
def _are_same(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    """Either may have been through float32, to the nearest or inward."""
    if old is None or new is None or old.shape != new.shape:
        return old is new
    old, new = old.astype(float), new.astype(float)
    if not any(np.array_equal(a, a.astype(np.float32), equal_nan=True) for a in (old, new)):
        return np.allclose(old, new, rtol=_ROUND_TRIP, atol=0, equal_nan=True)
    info = np.finfo(np.float32)
    old, new = old.astype(np.float32), new.astype(np.float32)
    return np.allclose(old, new, rtol=info.eps, atol=info.tiny, equal_nan=True)


def _show(array: np.ndarray | None) -> str:
    return "not given" if array is None else str(array.squeeze())
