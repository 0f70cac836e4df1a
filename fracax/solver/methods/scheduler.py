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
from fracax.solver.numerics.batching import if_any, undo_unless
from fracax.solver.numerics.packing import as_floats
from fracax.solver.numerics.trees import Tree, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import order


class Seat(NamedTuple):
    """A participant's state, and the scheduler's account of it."""

    state: Any
    # Whether its points are pending, and the turns that it is owed. One vector takes one kernel.
    turns: jax.Array
    since_improvement: jax.Array

    @property
    def has_turn(self) -> jax.Array:
        return self.turns[0] > 0


Seats = dict[str, Seat]


def participants(method: Method, uses_gradients: bool | None = None) -> list[Participant]:
    everyone = (kind(method) for kind in ROSTER if uses_gradients in (None, kind.uses_gradients))
    return [participant for participant in everyone if participant.applies()]


def seat_newcomers(method: Method, seats: Seats, context: Context) -> Seats:
    def new_seat(participant: Participant) -> Seat:
        return Seat(participant.init(context), jnp.zeros(2, float), jnp.int32(0))

    return {p.name: seats.get(p.name) or new_seat(p) for p in participants(method)}


def wants_gradients(method: Method, seats: Seats, context: Context) -> jax.Array:
    return jnp.any(jnp.stack(_claims(participants(method, True), seats, context)) > 0)


def propose(
    method: Method, seats: Seats, context: Context, last: jax.Array, uses_gradients: bool = False
) -> tuple[Seats, jax.Array]:
    """Gives out the next turn, and returns its points. A stopped problem keeps its `last`."""
    members, space = participants(method, uses_gradients), context.space
    if context.is_start:
        members = [p for p in members if p.opens(space)][-1:]

    def act(member: Participant, seat: Seat, context: Context) -> tuple[Seat, jax.Array]:
        state, points = member.propose(seat.state, context)
        return seat._replace(state=state), points

    seats, points = _take_turn(members, _next_turn(members, seats, context), context, act, last)
    return seats, points if all(p.stays_inside for p in members) else space.confine(points)


def update(
    method: Method, seats: Seats, context: Context, evaluations: Evaluations, improved: jax.Array
) -> tuple[Seats, Archive]:
    """Hands the evaluations to the participant that proposed their points."""

    def act(member: Participant, seat: Seat, context: Context) -> tuple[Seat, Archive]:
        since = jnp.where(improved, 0, seat.since_improvement + len(evaluations.scored.value))
        state, archive = member.update(seat.state, context, evaluations, since)
        return Seat(state, seat.turns, since), archive

    members = participants(method, uses_gradients=evaluations.gradients is not None)
    return _take_turn(members, seats, context, act, context.archive)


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
        return seats | {members[0].name: seats[members[0].name]._replace(turns=as_floats((1, 0)))}
    claims, seats = _claims(members, seats, context), dict(seats)
    total, credits = sum(claims[1:], claims[0]), [seats[p.name].turns[1] for p in members]
    is_urgent = total == jnp.inf
    earned = [credit + claim / total for credit, claim in zip(credits, claims, strict=True)]
    owed = [
        jnp.where(is_urgent, claim, jnp.where(claim > 0, credit, -jnp.inf))
        for claim, credit in zip(claims, earned, strict=True)
    ]
    most, is_free = functools.reduce(jnp.maximum, owed), jnp.array(True)
    for member, credit, priority in zip(members, earned, owed, strict=True):
        seat, has_turn = seats[member.name], is_free & (priority == most)
        credit = jnp.where(is_urgent, seat.turns[1], credit - has_turn.astype(float))
        turns = jnp.where(context.is_wanted, as_floats((has_turn, credit)), seat.turns)
        seats[member.name] = seat._replace(turns=turns)
        is_free &= ~has_turn
    return seats


def _take_turn(
    members: list[Participant],
    seats: Seats,
    context: Context,
    act: Callable[[Participant, Seat, Context], tuple[Seat, Tree]],
    value: Tree,
) -> tuple[Seats, Tree]:
    """Calls `act` for the member whose turn it is. It returns a new seat and a new `value`."""

    def turn(member: Participant, seat: Seat, value: Tree) -> tuple[Seat, Tree]:
        if len(members) == 1:
            return act(member, seat, context)
        own = context._replace(is_wanted=context.is_wanted & seat.has_turn)

        def move(before: tuple[Any, jax.Array, Tree]) -> tuple[Any, jax.Array, Tree]:
            after, value = act(member, Seat(before[0], seat.turns, before[1]), own)
            state = member.undo_unless(own.is_wanted, after.state, before[0])
            return state, *undo_unless(own.is_wanted, (after.since_improvement, value), before[1:])

        state, since, value = if_any(
            own.is_wanted, move, (seat.state, seat.since_improvement, value)
        )
        return Seat(state, seat.turns, since), value

    seats = dict(seats)
    for member in members:
        seats[member.name], value = turn(member, seats[member.name], value)
    return seats, value
