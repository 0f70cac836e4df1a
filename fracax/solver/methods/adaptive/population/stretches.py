"""The population's part of the budget.

It needs some hundreds of generations in one go. So the budget is cut into cycles, each with a short
stretch for a small population and, if that finds a new best point, a long one for a large one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.participant import Context
from fracax.solver.numerics.trees import select

_CYCLE = 30_000  # At most this many evaluations for each dimension.
# In cycles, and the evaluations that each member of the first generation stands for.
_TRIAL_BEGIN, _TRIAL_END, _TRIAL_EVALS = 0.1, 0.22, 150.0
_BEGIN, _END, _EVALS = 0.3, 0.9, 300.0


class Stretch(NamedTuple):
    end: jax.Array  # In evaluations. It also tells one stretch from another.
    progress: jax.Array  # From 0 to 1 within it.
    affordable_size: jax.Array
    is_trial: jax.Array


def current(context: Context) -> Stretch:
    """The stretch that is under way, or the nearest."""
    budget, spent = context.max_evals, context.nfev + context.njev
    cycle = budget // ((budget - 1) // min(_CYCLE * context.space.dims, 2**30) + 1)
    length = cycle.astype(float)
    elapsed = (spent % cycle).astype(float) / length
    is_trial = elapsed < _TRIAL_END
    begin, end, evals = select(
        is_trial, (_TRIAL_BEGIN, _TRIAL_END, _TRIAL_EVALS), (_BEGIN, _END, _EVALS)
    )
    return Stretch(
        end=((spent // cycle).astype(float) + end) * length,
        progress=(elapsed - begin) / (end - begin),
        affordable_size=jnp.floor((end - begin) * length / evals),
        is_trial=is_trial,
    )
