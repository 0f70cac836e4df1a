"""The state of a search, under `hmc_pso` and ask/tell alike."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods import scheduler
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.participant import Context
from fracax.solver.numerics import random, sharding
from fracax.solver.numerics.trees import take
from fracax.solver.search import history, racing
from fracax.solver.search.counters import Counters
from fracax.solver.search.incumbent import Incumbent
from fracax.solver.search.result import History
from fracax.solver.search.setup import Setup
from fracax.solver.search.status import Status, is_running


class Search(NamedTuple):
    """A pytree of arrays. It always holds the next batch to evaluate.

    Once a problem stops, all that its result shows is frozen. Its participants may run on beside
    the other problems of a `vmap`, which is cheaper than holding them still.
    """

    setup: Setup
    seed: random.Seed
    status: jax.Array
    counters: Counters
    incumbent: Incumbent
    archive: Archive
    seats: scheduler.Seats
    points: jax.Array
    noise: jax.Array | None  # For the next batch. Drawn ahead and flat, so that XLA vectorizes it.
    constraint_scales: jax.Array | None  # Each inequality's spread over the first batch.
    history: History | None
    # Only for a random objective:
    race: racing.Race | None
    milestones: jax.Array | None  # The best value at the last two iterations that were powers of 2.

    @property
    def running(self) -> jax.Array:
        return is_running(self.status)

    @property
    def context(self) -> Context:
        (nfev, njev, nit, _), best = self.counters, self.incumbent.best
        counts = nit, nfev, njev, self.setup.max_evals
        return Context(
            self.setup.space, self.seed, best, self.archive, *counts, self.noise, self.running
        )

    @property
    def pending(self) -> jax.Array:
        """The columns to evaluate next, before they are decoded."""
        if self.race is None:
            return self.points
        runners = take(self.race.runners.point, racing.lanes(self.race, self.points.shape[1]))
        return jnp.where(self.race.is_on, runners, self.points)


def draw_noise(setup: Setup, seed: random.Seed) -> jax.Array | None:
    size = setup.space.dims * setup.method.batch_size
    return random.normal(seed, "noise", (size,), setup.space.dtype) if setup.method.adapt else None


@jax.jit
@sharding.automatic
def start(setup: Setup, key: jax.Array) -> Search:
    return start_from_seed(setup, random.seed_from_key(key))


def start_from_seed(setup: Setup, seed: random.Seed) -> Search:
    """The seed is kept as it is, so that a search can begin again in another precision."""
    method, space, zero = setup.method, setup.space, jnp.int32(0)
    anywhere = space.confine(space.middle[:, None])
    candidates = jnp.tile(anywhere, racing.CANDIDATES)
    search = Search(
        setup=setup,
        seed=seed,
        status=jnp.where(setup.valid, Status.RUNNING.code, Status.INVALID_INPUT.code),
        counters=Counters.zero(),
        incumbent=Incumbent.none(anywhere[:, 0], method.constrained),
        archive=Archive.empty(anywhere[:, 0], method.optima if method.adapt else None),
        seats={},
        points=anywhere,
        noise=draw_noise(setup, seed),
        constraint_scales=jnp.ones(method.num_inequalities, float) if method.constrained else None,
        history=history.blank(setup) if setup.history else None,
        race=racing.begin(candidates, method.constrained, zero, zero)
        if setup.method.stochastic
        else None,
        milestones=jnp.full(2, jnp.inf, float) if setup.method.stochastic else None,
    )
    context = search.context._replace(is_start=True)
    seats, points = scheduler.propose(
        method, scheduler.seat_newcomers(method, {}, context), context, anywhere
    )
    return search._replace(seats=seats, points=points)
