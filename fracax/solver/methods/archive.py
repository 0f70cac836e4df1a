"""The optima that the participants have found."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fracax.solver.numerics.precision import rounding_error
from fracax.solver.numerics.trees import select
from fracax.solver.problem.ranking import Scored, unscored

_SIZE = 4


class Archive(NamedTuple):
    optima: Scored  # Where the best runs ended, and the typical value there.
    # Some run has converged at the best point for as long as its value is not below this.
    converged_down_to: jax.Array

    @classmethod
    def empty(cls, point: jax.Array) -> "Archive":
        optima = unscored(jnp.tile(point[:, None], _SIZE), constrained=False)
        return cls(optima, jnp.full([], jnp.inf, float))

    def add(self, point: jax.Array, value: jax.Array) -> "Archive":
        is_worst = jnp.arange(_SIZE) == jnp.argmax(self.optima.value)
        enters = is_worst & (value < self.optima.value)
        return self._replace(
            optima=select(enters, Scored(point[:, None], value, None), self.optima)
        )

    def confirm(self, converged: jax.Array, best: Scored, scatter: ArrayLike = 0.0) -> "Archive":
        """Notes convergence at `best`, near which values differ by `scatter`."""
        if best.violation is not None:
            converged &= best.violation == 0
        floor = jnp.fmin(self.converged_down_to, best.value - scatter - rounding_error(best.value))
        return self._replace(converged_down_to=jnp.where(converged, floor, self.converged_down_to))

    def has_converged(self, best: Scored) -> jax.Array:
        is_finite = best.value < jnp.inf
        return ((best.value >= self.converged_down_to) & is_finite) | (best.value == -jnp.inf)
