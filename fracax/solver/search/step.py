"""From one batch's outputs to the next batch."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from fracax.solver.methods import scheduler
from fracax.solver.methods.archive import Archive
from fracax.solver.numerics import random
from fracax.solver.numerics.statistics import deviation, finite_mean
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations, Outputs, as_inequalities, score
from fracax.solver.search import history, racing, stopping
from fracax.solver.search.answer import answer, candidates
from fracax.solver.search.result import History
from fracax.solver.search.state import Search, draw_noise


def advance(before: Search, outputs: Outputs) -> Search:
    """Takes the outputs at `before.pending`."""
    search, evaluations = _score(before, before.pending, outputs)
    if search.race is None:
        search = _propose(_learn(search, evaluations))
    else:
        after = jax.lax.cond(
            search.race.is_on,
            lambda: _race(search, evaluations),
            lambda: _consider_racing(_propose(_learn(search, evaluations)), evaluations),
        )
        search = after._replace(race=select(before.running, after.race, before.race))
    return _record(stopping.judge(search), before, evaluations)


def wants_gradients(search: Search) -> jax.Array:
    wanted = scheduler.wants_gradients(search.setup.method, search.seats, search.context)
    return wanted & search.running & stopping.starts_are_done(search)


def advance_with_gradients(before: Search, evaluate: Callable[[jax.Array], Outputs]) -> Search:
    """One turn of a participant that uses gradients. The pending batch waits."""
    seats, points = scheduler.propose(
        before.setup.method, before.seats, before.context, before.points[:, :1], True
    )
    search, evaluations = _score(before._replace(seats=seats), points, evaluate(points))
    return _record(stopping.judge(_learn(search, evaluations)), before, evaluations)


def _score(search: Search, points: jax.Array, outputs: Outputs) -> tuple[Search, Evaluations]:
    inequalities, scales = as_inequalities(outputs, search.setup.equality_tol), None
    if inequalities is not None:
        spreads = deviation(inequalities)
        is_new = (search.counters.nit == 0) & (spreads > 0)
        scales = jnp.where(is_new, spreads, search.constraint_scales)  # type: ignore[arg-type]
    search = search._replace(seed=random.next_seed(search.seed), constraint_scales=scales)
    return search, score(points, outputs, inequalities, scales)


def _learn(search: Search, evaluations: Evaluations) -> Search:
    running, is_first = search.running, search.counters.nit == 0
    incumbent, improved = search.incumbent.challenge(evaluations, running)
    if evaluations.gradients is None:
        counters = search.counters.add(running, len(evaluations.scored.value))
    else:
        counters = search.counters.add_gradient(running, search.setup.method.cost_of_gradient)
    last = jnp.where(improved | is_first, counters.spent, counters.last_improvement)
    search = search._replace(incumbent=incumbent, counters=counters._replace(last_improvement=last))
    method = search.setup.method
    seats, archive = scheduler.update(method, search.seats, search.context, evaluations, improved)
    # The result shows these, so they stand still once a problem has stopped.
    floor, basins = select(running, archive[1:], search.archive[1:])
    return search._replace(seats=seats, archive=Archive(archive.optima, floor, basins))


def _propose(search: Search) -> Search:
    seats, points = scheduler.propose(
        search.setup.method, search.seats, search.context, search.points
    )
    return search._replace(seats=seats, points=points, noise=draw_noise(search.setup, search.seed))


def _consider_racing(search: Search, evaluations: Evaluations) -> Search:
    assert search.race is not None
    assert search.milestones is not None
    setup, nit, values = search.setup, search.counters.nit, evaluations.scored.value
    hopeful = jnp.array(False) if setup.target is None else values.mean() <= setup.target
    length = racing.length_to_start(
        search.race, nit, stopping.batches_left(search), hopeful, stopping.has_stalled(search)
    )
    race = racing.begin(candidates(search), setup.method.constrained, length, nit)
    milestones = jnp.append(search.milestones[1:], search.incumbent.best.value)
    return search._replace(
        race=select((length > 0) & stopping.starts_are_done(search), race, search.race),
        milestones=jnp.where(
            search.running & (nit & (nit - 1) == 0), milestones, search.milestones
        ),
    )


def _race(search: Search, evaluations: Evaluations) -> Search:
    assert search.race is not None
    counters = search.counters.add(search.running, search.setup.method.batch_size)
    return search._replace(race=racing.advance(search.race, evaluations), counters=counters)


def _record(search: Search, before: Search, evaluations: Evaluations) -> Search:
    if search.history is None:
        return search
    setup, batch, is_batch = search.setup, evaluations.scored, evaluations.gradients is None
    point, value, violation = answer(search)
    if search.race is not None:
        value = jnp.where(search.running, finite_mean(batch.value), value)
    snapshot = History(
        nfev=search.counters.spent,
        fun=jnp.where(violation > 0, jnp.nan, value),
        x=point,
        points=batch.point.T if is_batch else None,
        on_orbit=scheduler.on_orbit(setup.method, before.seats) if is_batch else None,  # type: ignore[arg-type]
    )
    past = history.record(search.history, setup, search.counters.nit, snapshot, before.running)
    return search._replace(history=past)
