"""The best point so far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.numerics.trees import select, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored, argbest, beats, unscored


class Incumbent(NamedTuple):
    best: Scored
    max_violation: jax.Array
    highest: jax.Array  # Of all values, which shows whether any could be told from the best.

    @classmethod
    def none(cls, point: jax.Array, constrained: bool) -> "Incumbent":
        return cls(
            unscored(point, constrained), jnp.zeros([], float), jnp.full([], -jnp.inf, float)
        )

    @property
    def is_unset(self) -> jax.Array:
        return (self.highest == -jnp.inf) & (self.best.value == jnp.inf)

    def challenge(
        self, evaluations: Evaluations, running: jax.Array
    ) -> tuple["Incumbent", jax.Array]:
        """Also returns whether the evaluations held a better point."""
        batch = evaluations.scored
        challenger = take((batch, evaluations.max_violation), argbest(batch))
        improved = beats(challenger[0], self.best) & running
        best, max_violation = select(improved | self.is_unset, challenger, self[:2])
        highest = jnp.where(running, jnp.maximum(self.highest, batch.value.max()), self.highest)
        return Incumbent(best, max_violation, highest), improved
