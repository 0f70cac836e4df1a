"""The optima that the participants have found."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fracax.solver.methods.basins import Basins, Ending
from fracax.solver.numerics.precision import rounding_error
from fracax.solver.numerics.trees import select
from fracax.solver.problem.ranking import Scored, unscored
from fracax.solver.problem.space import Space

_SIZE = 4


class Archive(NamedTuple):
    optima: Scored  # Where the best runs of CMA-ES ended, and the typical value there.
    # Some run has converged at the best point for as long as its value is not below this.
    converged_down_to: jax.Array
    basins: Basins | None  # None for a method that makes only one run.

    @classmethod
    def empty(cls, point: jax.Array, num_optima: int | None = None) -> "Archive":
        optima = unscored(jnp.tile(point[:, None], _SIZE), constrained=False)
        basins = None if num_optima is None else Basins.empty(len(point), num_optima)
        return cls(optima, jnp.full([], jnp.inf, float), basins)

    def record(self, space: Space, ending: Ending) -> "Archive":
        return self._replace(basins=self.basins and self.basins.record(space, ending))

    def cutoff(self, best: jax.Array) -> jax.Array:
        """A run that cannot get below this is not worth finishing."""
        if self.basins is None or self.basins.wanted == 1:
            return best
        return jnp.sort(self.basins.optimal_values)[self.basins.wanted - 1]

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
