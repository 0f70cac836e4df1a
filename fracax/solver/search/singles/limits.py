"""What a search by single points consults at each of them, in Python's numbers."""

import math
from typing import Any, NamedTuple

import numpy as np

from fracax.solver.methods.adaptive.surrogate import proposals
from fracax.solver.search import racing
from fracax.solver.search.portable import in_python, to_numpy
from fracax.solver.search.setup import Setup
from fracax.solver.search.singles import steps

# The Gaussian process opens the search. Descents beat it on a smooth function of linear
# coordinates, so there it does so briefly, and only on a short budget.
_SHARE, _FEWEST_EVALS, _MOST_EVALS = 0.75, 100, 250
_LINEAR_EVALS, _SHORT_BUDGET = 60, 1000


class Limits(NamedTuple):
    budget: int
    target: float | None
    stall_evals: int
    is_random: bool
    size: float  # How many different points there are.
    starts: Any
    opening: int  # Evaluations that the process has to itself.
    filling: float  # Up to this many, it may propose while a batch waits.

    @classmethod
    def of(cls, setup: Setup) -> "Limits":
        setup = to_numpy(setup)
        space, method, budget = setup.space, setup.method, int(setup.max_evals)
        with in_python():
            starts = () if space.starts is None else np.asarray(steps.starts(space))
        opening, filling = int(np.clip(_SHARE * budget, _FEWEST_EVALS, _MOST_EVALS)), math.inf
        if space.coordinates.integer is None and space.coordinates.logarithms is None:
            opening = _LINEAR_EVALS * (budget <= _SHORT_BUDGET)
        if method.stochastic:
            # The last race needs its part of the budget whole.
            spare = budget - (racing.SHORTEST + 2) * method.batch_size
            opening, filling = min(opening, spare), spare - budget / 4
        if not (method.adapt and method.hmc and method.swarm) or space.dims > proposals.MAX_DIMS:
            opening = filling = 0
        return cls(
            budget=budget,
            target=None if setup.target is None else float(setup.target),
            stall_evals=int(setup.stall_evals),
            is_random=method.stochastic,
            size=_size(space),
            starts=starts,
            opening=opening if opening > len(starts) else 0,
            filling=filling,
        )


def _size(space: Any) -> float:
    coordinates, is_fixed = space.coordinates, space.lower == space.upper
    if not np.all(is_fixed if coordinates.integer is None else is_fixed | coordinates.integer):
        return math.inf
    logs = coordinates.logarithms
    return math.prod((space.upper - (space.lower if logs is None else logs.lowest) + 1).tolist())
