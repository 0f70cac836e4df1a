"""One evaluation of the objective and its gradient, entered in the tally."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import tally
from fracax.swarm.objective import Objective
from fracax.swarm.options import Setup
from fracax.swarm.tally import Tally


class Probe(NamedTuple):
    point: jax.Array
    value: jax.Array  # Infinite where the point is infeasible or its gradient is not finite.
    slope: jax.Array


class Prober(NamedTuple):
    objective: Objective
    setup: Setup
    units: jax.Array | None

    def may_run(self, books: Tally) -> jax.Array:
        affordable = self.setup.max_evals - books.spent >= 2
        return books.running & affordable & tally.starts_are_done(self.setup, books)

    def __call__(self, books: Tally, point: jax.Array) -> tuple[Tally, Probe]:
        setup, column = self.setup, self.setup.space.confine(point[:, None])
        evaluate = jax.value_and_grad(self.objective.evaluate, argnums=1, has_aux=True)
        (value, constraints), gradient = evaluate(setup, column[:, 0])
        constraints = None if constraints is None else constraints[:, None]
        batch, breach = tally.score(column, value[None], constraints, self.units)
        books, _ = tally.count(tally.charge(books, njev=1), batch, breach)
        slope = gradient * setup.space.radius
        usable = jnp.isfinite(slope).all() & (breach[0] == 0)
        value = jnp.where(usable, batch.value[0], jnp.inf)
        probe = Probe(column[:, 0], value, jnp.where(usable, slope, 0))
        return tally.judge(setup, books, books.best, books.breach), probe


def norm(vector: jax.Array) -> jax.Array:
    """The length, with no overflow or underflow in the squares."""
    largest = jnp.abs(vector).max()
    return jnp.where(largest > 0, largest * jnp.linalg.norm(vector / largest), 0)
