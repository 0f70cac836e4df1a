"""Shares the evaluations among the participants, by smooth weighted round-robin.

A batch is always pending, so that ask/tell can read it. Participants that use gradients take
their turns between batches, for as long as they claim any.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.archive import Archive
from fracax.solver.methods.method import Method
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.methods.roster import ROSTER
from fracax.solver.numerics.trees import take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import order


class Seat(NamedTuple):
    """A participant's state, and the scheduler's account of it."""

    state: Any
    has_turn: jax.Array  # Its points are pending.
    credit: jax.Array  # The turns that it is owed.
    since_improvement: jax.Array


Seats = dict[str, Seat]


def participants(method: Method, uses_gradients: bool | None = None) -> list[Participant]:
    everyone = (kind(method) for kind in ROSTER if uses_gradients in (None, kind.uses_gradients))
    return [participant for participant in everyone if participant.applies()]


def seat_newcomers(method: Method, seats: Seats, context: Context) -> Seats:
    def new_seat(participant: Participant) -> Seat:
        return Seat(participant.init(context), jnp.array(False), jnp.zeros([], float), jnp.int32(0))

    return {p.name: seats.get(p.name) or new_seat(p) for p in participants(method)}


def wants_gradients(method: Method, seats: Seats, context: Context) -> jax.Array:
    return jnp.any(jnp.stack(_claims(participants(method, True), seats, context)) > 0)


def propose(
    method: Method, seats: Seats, context: Context, uses_gradients: bool = False
) -> tuple[Seats, jax.Array]:
    """Gives out the next turn, and returns its points."""
    members, space = participants(method, uses_gradients), context.space
    seats = _next_turn(members, seats, context)
    seats, points = _take_turn(members, seats, lambda p, seat: p.propose(seat.state, context))
    return seats, points if all(p.stays_inside for p in members) else space.confine(points)


def update(
    method: Method, seats: Seats, context: Context, evaluations: Evaluations, improved: jax.Array
) -> tuple[Seats, Archive]:
    """Hands the evaluations to the participant that proposed their points."""
    members = participants(method, uses_gradients=evaluations.gradients is not None)

    def counted(seat: Seat) -> Seat:
        since = jnp.where(improved, 0, seat.since_improvement + len(evaluations.scored.value))
        return seat._replace(
            since_improvement=jnp.where(seat.has_turn, since, seat.since_improvement)
        )

    return _take_turn(
        members,
        seats | {p.name: counted(seats[p.name]) for p in members},
        lambda p, seat: p.update(seat.state, context, evaluations, seat.since_improvement),
    )


def candidates(method: Method, seats: Seats, archive: Archive, count: int) -> jax.Array:
    """Points that may be the optimum when values are noisy, the likeliest first."""
    columns = [c for p in participants(method) for c in p.candidates(seats[p.name].state)]
    optima = take(archive.optima.point, order(archive.optima))
    return take(jnp.column_stack([*columns, optima]), jnp.arange(count))


def on_orbit(method: Method, seats: Seats) -> jax.Array:
    """Which of the pending batch's points belong to HMC particles."""
    masks = [seats[p.name].has_turn & p.on_orbit() for p in participants(method, False)]
    return functools.reduce(jnp.logical_or, masks, jnp.zeros(method.batch_size, bool))


def _claims(members: list[Participant], seats: Seats, context: Context) -> list[jax.Array]:
    pairs = [(p, seats[p.name]) for p in members]
    return [jnp.asarray(p.claim(s.state, context, s.since_improvement), float) for p, s in pairs]


def _next_turn(members: list[Participant], seats: Seats, context: Context) -> Seats:
    """Each earns its share of a turn, and the one that is owed most takes it.

    In scalars, which XLA fuses where it would not fuse a reduction.
    """
    if len(members) == 1:
        return seats | {members[0].name: seats[members[0].name]._replace(has_turn=jnp.array(True))}
    claims, seats = _claims(members, seats, context), dict(seats)
    total = sum(claims[1:], claims[0])
    is_urgent = total == jnp.inf
    earned = [
        seats[p.name].credit + claim / total for p, claim in zip(members, claims, strict=True)
    ]
    owed = [
        jnp.where(is_urgent, claim, jnp.where(claim > 0, credit, -jnp.inf))
        for claim, credit in zip(claims, earned, strict=True)
    ]
    most, is_free = functools.reduce(jnp.maximum, owed), jnp.array(True)
    for member, credit, priority in zip(members, earned, owed, strict=True):
        seat, has_turn = seats[member.name], is_free & (priority == most)
        credit = jnp.where(is_urgent, seat.credit, credit - has_turn.astype(float))
        seats[member.name] = seat._replace(has_turn=has_turn, credit=credit)
        is_free &= ~has_turn
    return seats


def _take_turn(
    members: list[Participant], seats: Seats, act: Callable[[Participant, Seat], tuple[Any, Any]]
) -> tuple[Seats, Any]:
    """Calls `act` for the member whose turn it is. It returns a new state and one more value."""

    def branch(member: Participant) -> tuple[dict[str, Any], Any]:
        state, value = act(member, seats[member.name])
        return {p.name: seats[p.name].state for p in members} | {member.name: state}, value

    turn = sum(index * seats[p.name].has_turn.astype(jnp.int32) for index, p in enumerate(members))
    states, value = jax.lax.switch(turn, [functools.partial(branch, p) for p in members])
    return seats | {name: seats[name]._replace(state=s) for name, s in states.items()}, value
