"""Where runs have ended: the best distinct optima, and how often each was found."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fracax.solver.numerics.precision import rounding_error
from fracax.solver.problem.space import Space

# In radii. Points are one optimum within the first, or within the second if their values differ
# only by rounding or if either run may have stopped short.
_DISTINCT, _DISTINCT_IN_DOUBT = 2e-3, 1e-2
# In a wide box that is generous, so a hit must also agree in value, or to this many tolerances.
_SAME_VALUE, _SAME_POINT = 1e-4, 2000.0


class Ending(NamedTuple):
    point: jax.Array
    value: jax.Array  # Infinite where there is nothing to record.
    is_independent: ArrayLike  # The run began at a random point, and not around the best.
    has_converged: ArrayLike  # Otherwise it may be stuck, and counts once another run agrees.


class Basins(NamedTuple):
    """For `k` optima it has `2k + 1` columns, so that runs can wait there for agreement."""

    # An `Ending` in each column, with its hits for `is_independent`. One array crosses a branch
    # faster than four.
    table: jax.Array

    @classmethod
    def empty(cls, dims: int, optima: int) -> "Basins":
        return cls(jnp.zeros((dims + 3, 2 * max(optima, 1) + 1), float).at[-3].set(jnp.inf))

    @property
    def points(self) -> jax.Array:
        return self.table[:-3]

    @property
    def values(self) -> jax.Array:
        return self.table[-3]

    @property
    def hits(self) -> jax.Array:
        return self.table[-2]

    @property
    def optimal_values(self) -> jax.Array:
        """Infinite for a column that is not known to be an optimum."""
        return jnp.where((self.table[-1] > 0) | (self.hits > 1), self.values, jnp.inf)

    @property
    def wanted(self) -> int:
        return len(self.values) // 2

    def compare(
        self, space: Space, point: jax.Array, value: jax.Array, has_converged: ArrayLike = True
    ) -> tuple[jax.Array, ...]:
        """Which columns are the same optimum, and which of those are hits."""
        gaps, radius = jnp.abs(self.points - point[:, None]), space.radius[:, None]
        apart = jnp.abs(self.values - value)
        is_sure = jnp.logical_and(self.table[-1] > 0, has_converged) & (
            apart > rounding_error(value)
        )
        limits = jnp.where(is_sure, _DISTINCT, _DISTINCT_IN_DOUBT)
        limits = jnp.where(space.continuous[:, None], limits[None] * radius, 0)
        is_same = jnp.all(gaps <= limits, axis=0) & (self.values < jnp.inf)
        is_close = jnp.all(gaps <= _SAME_POINT * space.tolerance(point)[:, None], axis=0)
        return is_same, is_same & (is_close | (apart <= _SAME_VALUE * jnp.abs(value)))

    def record(self, space: Space, ending: Ending) -> "Basins":
        point, value = space.coordinates.snap(ending.point).astype(float), ending.value
        is_same, is_hit = self.compare(space, point, value, ending.has_converged)
        optimal, columns = self.optimal_values, jnp.arange(len(self.values))
        is_kept = (optimal < jnp.inf) & (jnp.sum(optimal[None] < optimal[:, None], 1) < self.wanted)
        spare = jnp.argmax(jnp.where(is_kept, -jnp.inf, self.values))
        best_match = jnp.argmin(jnp.where(is_same, self.values, jnp.inf))
        is_own = columns == jnp.where(is_same.any(), best_match, spare)

        hits = jnp.where(is_hit, self.hits, 0) + jnp.asarray(ending.is_independent, float)
        converged = jnp.maximum(self.table[-1] * is_same.astype(float), ending.has_converged * 1.0)
        stays = is_same & (self.values <= value)
        place = jnp.where(stays[None], self.table[:-2], jnp.append(point, value)[:, None])
        # An ending short of the optimum that it belongs to adds nothing.
        changes = is_own & (value < jnp.inf) & (is_hit | ~stays)
        return Basins(jnp.where(changes[None], jnp.vstack([place, hits, converged]), self.table))
