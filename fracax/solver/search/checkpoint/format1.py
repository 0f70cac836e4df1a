"""Migrates format 1: the arrays of fracax 0.1's ask/tell state, as Orbax wrote them."""

import os

import numpy as np

from fracax.solver.search.checkpoint.files import Contents

_RUN, _SWARM = "seats.cma.state.run", "seats.swarm.state"
_PARTICIPANTS = {"cma", "swarm", "published"}
# Old names by their beginning, the first match winning. Anything else keeps its name.
_RENAMED = {
    "setup.space.integer": "setup.space.coordinates.integer",
    "tally.best": "incumbent.best",
    "tally.breach": "incumbent.max_violation",
    "tally.last_gain": "counters.last_improvement",
    "tally.status": "status",
    "tally": "counters",
    "units": "constraint_scales",
    "race.breach": "race.max_violation",
    "search.finished": "archive.optima",
    "search.run.orbits.centre": f"{_RUN}.distribution.mean",
    "search.run.orbits.amplitude_path": f"{_RUN}.distribution.step_size_path",
    "search.run.orbits.amplitude": f"{_RUN}.distribution.step_size",
    "search.run.orbits.shape_path": f"{_RUN}.distribution.metric_path",
    "search.run.orbits.shape": f"{_RUN}.distribution.metric.factor",
    "search.run.orbits.width": f"{_RUN}.distribution.batches_per_update",
    "search.run.orbits.sums.stretch": f"{_RUN}.distribution.sums.rank_mu",
    "search.run.orbits": f"{_RUN}.distribution",
    "search.run.watch": "watch",
    "search.run": _RUN,
    "search.plan": "plan",
    "search.pending.crossover": f"{_SWARM}.tried",
    "search.pending": "seats.cma.state",
    "search.draws.choices": f"{_SWARM}.choices",
    "search.draws.noise": "noise",
    "search.swarm": f"{_SWARM}.population",
    "search.turns": "turns",
    "search": "seats.published.state",
}


def upgrade(stored: dict[str, np.ndarray], like: Contents, path: str | os.PathLike) -> Contents:
    """What format 1 did not record, such as convergence, is as in the new search `like`."""
    if "solver.tally.best.point" not in stored:
        raise ValueError(
            f"{path} is not an ask/tell state of fracax 0.1. If Orbax saved it from a later one, "
            "restore it with Orbax."
        )
    arrays = {_rename(name.removeprefix("solver.")): array for name, array in stored.items()}
    problem = _describe(arrays, like.description["problem"])
    if problem["`adapt`"]:
        arrays |= _turns(arrays) | _vectors(arrays)
    if problem["`stochastic`"]:
        arrays["race.end"] = arrays["race.rest_until"] - 4 * arrays["race.length"]
    arrays["incumbent.highest"] = np.full_like(arrays["incumbent.max_violation"], np.inf)
    arrays |= _open_walls(arrays, like.arrays)
    new = {name: array for name, array in like.arrays.items() if not name.startswith("setup.")}
    revisions = dict.fromkeys(like.description["revisions"].keys() & _PARTICIPANTS, 1)
    return Contents({"problem": problem, "revisions": revisions}, new | arrays)


def _rename(name: str) -> str:
    old = next((old for old in _RENAMED if name.startswith(old)), None)
    return name if old is None else _RENAMED[old] + name.removeprefix(old)


def _describe(arrays: dict[str, np.ndarray], given: dict) -> dict:
    """As much of the problem as the shapes show."""
    axes, batch = arrays["status"].ndim, arrays["points"].shape[-1]
    shapes = [list(a.shape[axes + 1 :]) for name, a in arrays.items() if name.startswith("asked")]
    same_shapes = sorted(shapes) == sorted(given["the shape of `x`"].values())
    swarm = arrays.get("seats.published.state.positions", arrays["points"]).shape[-1]
    inequalities = arrays.get("constraint_scales", np.zeros(0)).shape[-1]
    return {
        "the axes of `vmap`": list(arrays["status"].shape),
        "the shape of `x`": given["the shape of `x`"] if same_shapes else shapes,
        "`adapt`": "turns.is_swarms" in arrays,
        "`popsize`": swarm,
        "`leapfrog_steps`": batch - swarm,
        "`num_constraints`": inequalities - 2 * given["`num_equalities`"],
        "`stochastic`": "race.length" in arrays,
        "`history`": arrays.get("history.nfev", np.zeros(0)).shape[-1],
    }


def _turns(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    dims, credit = arrays["points"].shape[-2], arrays["turns.swarm_credit"] - 0.5
    return {
        "seats.swarm.turns": np.stack([arrays["turns.is_swarms"], credit], axis=-1),
        "seats.swarm.since_improvement": np.rint(arrays["turns.swarm_drought"] * dims),
        "seats.cma.turns": np.stack([~arrays["turns.is_swarms"], -credit], axis=-1),
        "seats.cma.since_improvement": np.rint(arrays["turns.orbits_drought"] * dims),
    }


def _vectors(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    arrays = arrays | {"plan.kind": arrays["plan.is_wide"] + 2.0 * arrays["plan.is_hop"]}
    watch = "age first lowest narrowest level lowest_level stalled settled"
    plan = "runs kind value_to_beat wide_record width hop narrow_share narrow_credit"
    return {
        f"{_RUN}.{new}": np.stack([arrays[f"{old}.{name}"] for name in names.split()], axis=-1)
        for new, old, names in (("trend", "watch", watch), ("plan", "plan", plan))
    }


def _open_walls(arrays: dict[str, np.ndarray], given: dict) -> dict[str, np.ndarray]:
    """An open side was the dtype's largest float, or its largest exact integer."""
    walls = {}
    for name in ("setup.space.lower", "setup.space.upper"):
        wall, info = arrays[name], np.finfo(arrays[name].dtype)
        if wall.shape == given[name].shape:
            is_open = (abs(wall) == info.max) | (abs(wall) == 2 ** (info.nmant + 1) - 1)
            walls[name] = np.where(is_open & (abs(given[name]) >= abs(wall)), given[name], wall)
    return walls
