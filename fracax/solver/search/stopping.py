"""When a search stops, and how it goes on under new limits."""

import jax
import jax.numpy as jnp

from fracax.solver.numerics.trees import select
from fracax.solver.search import history, racing
from fracax.solver.search.answer import answer
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status


def batches_left(search: Search) -> jax.Array:
    setup = search.setup
    return jax.lax.div(setup.max_evals - search.counters.spent, jnp.int32(setup.method.batch_size))


def has_stalled(search: Search) -> jax.Array:
    return search.counters.spent - search.counters.last_improvement >= search.setup.stall_evals


def starts_are_done(search: Search) -> jax.Array:
    """No stop comes before this, or the result could be worse than a starting point."""
    return search.counters.nit >= search.setup.first_batches


def reason(search: Search, stalled: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The status that the answer earns, and whether to stop with budget left."""
    (_, value, violation), target = answer(search), search.setup.target
    status = jnp.where(stalled, Status.STALLED.code, Status.BUDGET_SPENT.code)
    status = jnp.where(value == jnp.inf, Status.NO_FINITE_VALUE.code, status)
    status = jnp.where(violation > 0, Status.INFEASIBLE.code, status)
    stops = stalled
    if target is not None:
        reached = (value <= target) & (value < jnp.inf) & (violation == 0)
        status, stops = jnp.where(reached, Status.TARGET_REACHED.code, status), stops | reached
    return status, stops


def judge(search: Search) -> Search:
    """Stops a running problem if there is a reason to."""
    (status, stops), race = reason(search, has_stalled(search)), search.race
    is_spent = batches_left(search) <= (0 if race is None else racing.SHORTEST)
    if race is not None:
        stops &= race.has_just_ended(search.counters.nit)
        is_spent &= ~race.is_on
    status = jnp.where((stops | is_spent) & starts_are_done(search), status, Status.RUNNING.code)
    return search._replace(status=jnp.where(search.running, status, search.status))


def reopen(search: Search) -> Search:
    """Judges a search afresh, after the limits in its setup have changed."""
    setup, race, past = search.setup, search.race, search.history
    if race is not None:
        is_too_long = race.is_on & (race.length - race.elapsed > batches_left(search))
        race = select(is_too_long, race._replace(length=jnp.zeros_like(race.length)), race)
    if past is not None:
        past = history.make_room(past, setup, search.counters.nit)
    status = jnp.where(setup.valid, Status.RUNNING.code, Status.INVALID_INPUT.code)
    return judge(search._replace(status=status, race=race, history=past))
