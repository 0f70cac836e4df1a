"""The state of a solve and its one transition, under `hmc_pso` and ask/tell alike."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import history, racing, random, tally
from fracax.swarm.method import Feedback
from fracax.swarm.options import Setup
from fracax.swarm.ranking import Scored, deviation, finite_mean, select, take
from fracax.swarm.result import History, Result, Status
from fracax.swarm.tally import code


class State(NamedTuple):
    """A pytree of arrays. It always holds the next batch to evaluate.

    Once a problem stops, `tally`, `race` and `history` are frozen. Its search may run on beside
    the other problems of a `vmap`, which is cheaper than holding it still.
    """

    setup: Setup
    seed: random.Seed
    search: Any
    points: jax.Array
    tally: tally.Tally
    units: jax.Array | None  # Each constraint's spread over the first batch.
    race: racing.Race | None
    history: History | None


def start(setup: Setup, key: jax.Array, num_constraints: int) -> State:
    seed, constrained = random.seed_from_key(key), num_constraints > 0
    search, points = setup.method.start(setup.space, seed, num_constraints)
    race = None
    if setup.stochastic:
        zero = jnp.int32(0)
        race = racing.begin(jnp.tile(points[:, :1], racing.CANDIDATES), constrained, zero, zero)
    return State(
        setup=setup,
        seed=random.next_seed(seed),
        search=search,
        points=points,
        tally=tally.open_tally(setup, points[:, 0], constrained),
        units=jnp.ones(num_constraints, float) if constrained else None,
        race=race,
        history=history.blank(setup) if setup.history else None,
    )


def pending(state: State) -> jax.Array:
    """The columns to evaluate next, before integers are rounded."""
    if state.race is None:
        return state.points
    runners = take(state.race.runners.point, racing.lanes(state.race, state.points.shape[1]))
    return jnp.where(state.race.is_on, runners, state.points)


def advance(state: State, values: jax.Array, constraints: jax.Array | None) -> State:
    """Takes the values of the pending batch, and its constraints with a column for each point."""
    units = state.units
    if constraints is not None and units is not None:
        # Fused with the user's code, the sums below would round differently than under ask/tell.
        values, constraints = jax.lax.optimization_barrier((values, constraints))
        spreads = deviation(constraints)
        units = jnp.where((state.tally.nit == 0) & (spreads > 0), spreads, units)
    batch, breach = tally.score(pending(state), values, constraints, units)
    if state.race is None:
        new = _search(state, batch, breach, constraints)
        new = new._replace(
            tally=tally.judge(new.setup, new.tally, new.tally.best, new.tally.breach)
        )
    else:
        new = jax.lax.cond(
            state.race.is_on,
            lambda: _race(state, batch, breach),
            lambda: _consider_racing(_search(state, batch, breach, constraints), batch),
        )
        new = new._replace(race=select(state.tally.running, new.race, state.race))
    new = new._replace(seed=random.next_seed(state.seed), units=units)
    return record(new, state, batch)


def record(state: State, before: State, batch: Scored | None = None) -> State:
    """Notes in the history what happened between `before` and `state`."""
    if state.history is None:
        return state
    point, value, breach = _answer(state)
    if batch is not None and state.race is not None:
        value = jnp.where(state.tally.running, finite_mean(batch.value), value)
    snapshot = History(
        nfev=state.tally.spent,
        fun=jnp.where(breach > 0, jnp.nan, value),
        x=point,
        points=None if batch is None else batch.point.T,
        on_orbit=None if batch is None else state.setup.method.on_orbit(before.search),  # type: ignore[arg-type]
    )
    return state._replace(
        history=history.record(
            state.history, state.setup, state.tally, snapshot, before.tally.running
        )
    )


def conclude(state: State) -> Result:
    space, books = state.setup.space, state.tally
    point, value, breach = _answer(state)
    point, value = select(state.setup.valid, (point, value), (jnp.nan, jnp.nan))
    success = books.status == code(Status.TARGET_REACHED)
    if state.setup.target is None:
        success = books.status == code(Status.BUDGET_SPENT)
        success |= books.status == code(Status.STALLED)
    past = state.history
    if past is not None:
        past = past._replace(x=space.present(past.x), points=space.present(past.points))
    return Result(
        space.present(point),
        value,
        success,
        books.status,
        books.nfev,
        books.njev,
        books.nit,
        breach,
        past,
    )


def _search(state: State, batch: Scored, breach: jax.Array, constraints: jax.Array | None) -> State:
    books, improved = tally.count(state.tally, batch, breach)
    feedback = Feedback(batch, constraints, books.best, improved)
    search, points = state.setup.method.step(state.setup.space, state.seed, state.search, feedback)
    return state._replace(search=search, points=points, tally=tally.charge(books, nit=1))


def _candidates(state: State) -> jax.Array:
    setup = state.setup
    likely = setup.space.confine(setup.method.candidates(state.search, racing.CANDIDATES - 1))
    # The lowest value seen may be luck, but its point is sure to be feasible if any is.
    return jnp.column_stack([likely, state.tally.best.point])


def _consider_racing(state: State, batch: Scored) -> State:
    assert state.race is not None
    setup, books = state.setup, state.tally
    hopeful = jnp.array(False) if setup.target is None else batch.value.mean() <= setup.target
    length = racing.length_to_start(
        state.race,
        books.nit,
        tally.batches_left(setup, books),
        hopeful,
        tally.has_stalled(setup, books),
    )
    race = racing.begin(_candidates(state), batch.violation is not None, length, books.nit)
    starts = (length > 0) & tally.starts_are_done(setup, books)
    return state._replace(race=select(starts, race, state.race))


def _race(state: State, batch: Scored, breach: jax.Array) -> State:
    assert state.race is not None
    race = racing.advance(state.race, batch, breach)
    books = tally.charge(state.tally, nfev=len(batch.value), nit=1)
    judged = tally.judge(state.setup, books, take(race.standings, 0), race.breach[0])
    return state._replace(race=race, tally=select(race.is_on, books, judged))


def _answer(state: State) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The point to report, its value and its violation."""
    if state.race is None:
        return state.tally.best.point, state.tally.best.value, state.tally.breach
    winner = take(state.race.standings, 0)
    unmeasured = (_candidates(state)[:, 0], jnp.nan, 0.0)
    return select(
        state.tally.running, unmeasured, (winner.point, winner.value, state.race.breach[0])
    )
