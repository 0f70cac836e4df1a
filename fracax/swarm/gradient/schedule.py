"""When gradients are used, and how many.

A new best point is followed down to the bottom of its basin. While evaluations are left over, an
HMC particle then flies from the best point and is followed down from where it lands.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.batching import any_problem
from fracax.swarm.gradient.descent import descend
from fracax.swarm.gradient.flight import fly
from fracax.swarm.gradient.probe import Prober
from fracax.swarm.objective import Objective
from fracax.swarm.ranking import Scored, beats
from fracax.swarm.step import State, record
from fracax.swarm.tally import Tally

_SHARE = 0.15  # Of all evaluations. A descent that has begun may overdraw it.


class Schedule(NamedTuple):
    """Descents run at the same iterations in every problem, so that a `vmap` rarely waits."""

    tick: jax.Array
    due: jax.Array
    polished: Scored  # The best point when the last descent ended.


def first_schedule(state: State) -> Schedule:
    return Schedule(jnp.int32(0), jnp.int32(0), state.tally.best)


def refine(state: State, plan: Schedule, objective: Objective) -> tuple[State, Schedule]:
    prober = Prober(objective, state.setup, state.units)

    def in_credit(carry: tuple) -> jax.Array:
        books = carry[0]
        has_credit = 2 * books.njev.astype(float) < _SHARE * books.spent.astype(float)
        return prober.may_run(books) & has_credit

    def visit(carry: tuple) -> tuple:
        books, polished, seed = carry
        books = descend(prober, *fly(prober, books, seed, stay=beats(books.best, polished)))
        return books, books.best, random.next_seed(seed)

    def episode() -> tuple[Tally, Schedule]:
        seed = random.bits(state.seed, "flights", (2,))
        books, polished, _ = jax.lax.while_loop(
            in_credit, visit, (state.tally, plan.polished, seed)
        )
        return books, Schedule(plan.tick, plan.tick + 8 + plan.tick // 4, polished)

    books, plan = jax.lax.cond(
        any_problem(plan.tick >= plan.due), episode, lambda: (state.tally, plan)
    )
    return record(state._replace(tally=books), state), plan._replace(tick=plan.tick + 1)
