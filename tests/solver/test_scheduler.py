"""How turns are shared."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fracax import stepwise
from fracax.solver.methods import scheduler
from fracax.solver.methods.participant import Participant
from tests.solver.objectives import KEY


@dataclasses.dataclass(frozen=True)
class Claimant(Participant):
    """Its state is its claim."""

    index: int

    @property
    def name(self):
        return str(self.index)

    init = propose = update = applies = None

    def claim(self, state, context, since_improvement):
        return state


SEARCH = stepwise.init([0], 1, key=KEY).search
MEMBERS = [Claimant(SEARCH.setup.method, index) for index in range(4)]


@jax.jit
def count_turns(claims):
    def turn(seats, _):
        seats = scheduler._next_turn(MEMBERS, seats, SEARCH.context)
        return seats, jnp.stack([seats[member.name].has_turn for member in MEMBERS])

    seats = {m.name: scheduler.Seat(claims[m.index], jnp.zeros(2), 0) for m in MEMBERS}
    return jax.lax.scan(turn, seats, length=500)[1].cumsum(axis=0)


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 0.05, 1, 3, 400]), min_size=4, max_size=4).filter(any))
def test_turns_always_follow_the_claims(claims):
    due = np.outer(np.arange(1, 501), claims) / sum(claims)
    turns = count_turns(np.float32(claims))
    assert np.abs(turns - due).max() < 1.5
    assert not turns[-1, np.equal(claims, 0)].any()


def test_an_infinite_claim_takes_every_turn():
    np.testing.assert_array_equal(count_turns(np.float32([9, np.inf, 1, 0]))[-1], [0, 500, 0, 0])
