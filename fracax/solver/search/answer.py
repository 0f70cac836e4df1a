"""The point that a search reports, and whether it has converged there."""

import jax
import jax.numpy as jnp

from fracax.solver.methods import scheduler
from fracax.solver.numerics import sharding
from fracax.solver.numerics.precision import rounding_error
from fracax.solver.numerics.trees import select, take
from fracax.solver.search import optima, racing
from fracax.solver.search.result import Result
from fracax.solver.search.state import Search
from fracax.solver.search.status import Convergence, Status

# For each dimension. Before this, a search that gains no more than noise may only be slow.
_LEAST_NOISY_EVALS = 200


def answer(search: Search) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The point, its value and its largest violation. Only a race measures a random value."""
    race, incumbent = search.race, search.incumbent
    if race is None:
        return incumbent.best.point, incumbent.best.value, incumbent.max_violation
    winner = take((race.runners.point, race.standings.value, race.max_violation), 0)
    unmeasured = (candidates(search)[:, 0], jnp.nan, 0.0)
    return select(race.has_just_ended(search.counters.nit), winner, unmeasured)


def candidates(search: Search) -> jax.Array:
    """The runners of a race."""
    setup = search.setup
    likely = scheduler.candidates(setup.method, search.seats, search.archive, racing.CANDIDATES - 1)
    # The lowest value seen may be luck, but its point is sure to be feasible if any is.
    return jnp.column_stack([setup.space.confine(likely), search.incumbent.best.point])


@jax.jit
@sharding.automatic
def conclude(search: Search) -> Result:
    setup, status, counters = search.setup, search.status, search.counters
    point, value, violation = answer(search)
    point, value = select(setup.valid, (point, value), (jnp.nan, jnp.nan))
    convergence = _convergence(search, value, violation)
    success = status == Status.TARGET_REACHED.code
    if setup.target is None:
        success = (convergence == Convergence.CONVERGED.value) & (status != Status.RUNNING.code)
    present, past = setup.space.coordinates.present, search.history
    if past is not None:
        past = past._replace(x=present(past.x), points=present(past.points))
    nfev, njev, nit, _ = counters
    found = optima.summarize(search, point, value, success)
    return Result(
        present(point),
        value,
        success,
        status,
        nfev,
        njev,
        nit,
        violation,
        *found,
        past,
        convergence,
    )


def _convergence(search: Search, value: jax.Array, violation: jax.Array) -> jax.Array:
    space, (best, _, highest) = search.setup.space, search.incumbent
    converged = search.archive.has_converged(best)
    if search.milestones is not None:
        # Or half the search has gained less than half of what luck is worth.
        is_long = search.counters.spent // space.dims >= _LEAST_NOISY_EVALS
        converged |= is_long & (search.milestones[0] - best.value < (value - best.value) / 2)
    converged &= (value < jnp.inf) & (violation == 0)
    # A constant objective is a way to ask for any feasible point.
    is_flat = jnp.isfinite(best.value) & (highest - best.value <= rounding_error(best.value))
    is_flat &= jnp.any(space.upper > space.lower) & (not search.setup.method.constrained)
    outcomes = [Convergence.FLAT.value, Convergence.CONVERGED.value]
    return jnp.select([is_flat, converged], outcomes, Convergence.UNFINISHED.value).astype(
        jnp.int32
    )
