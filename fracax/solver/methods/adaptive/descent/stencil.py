"""Finite differences in batches of a fixed size.

A stencil has a point on one side of its centre for each coordinate, and then, for central
differences, one on the other side. An iteration begins with a batch of points on a line. That batch
is filled up with the stencils of the likeliest of them, which saves a batch if one is accepted.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.problem.space import Space

_SPACING, _WIDENING = 1.0, 0.06


@dataclasses.dataclass(frozen=True)
class Lanes:
    """What each point of a batch is for."""

    dims: int
    batch_size: int

    @property
    def stencil_size(self) -> int:
        """Of a stencil in a line's batch. A large batch has room for central differences."""
        return 2 * self.dims if self.batch_size >= 4 * (2 * self.dims + 1) else self.dims

    @property
    def stencils(self) -> int:
        return max(1, self.batch_size // (self.stencil_size + 1))

    @property
    def line_size(self) -> int:
        """As many points as can be spared without another batch."""
        return (-self.stencils * self.stencil_size - 1) % self.batch_size + 1

    @property
    def head_start(self) -> int:
        """How much of a stencil a line's batch holds."""
        return min(self.stencil_size, self.batch_size - self.line_size)

    @property
    def shortest(self) -> int:
        """The line's point that is nearest to its origin."""
        return max(0, self.line_size // 2 * 2 - 1)

    def on_line(self) -> tuple[np.ndarray, np.ndarray]:
        """For a line's batch: each lane's point of the line, and its place in a stencil or -1."""
        point, place = np.divmod(np.arange(self.batch_size - self.line_size), self.stencil_size)
        places = np.r_[np.full(self.line_size, -1), place].astype(np.int32)
        return np.r_[np.arange(self.line_size), point], places

    def steps(self) -> jax.Array:
        """The line's points as multiples of its first: shorter and longer in turn."""
        order, size = np.arange(self.line_size), self.line_size
        reach = np.where(order % 2, -1, 1) * ((order + 1) // 2) / max(1, size / 10) ** 0.8
        logs = (reach + _WIDENING * reach**3) * _SPACING / math.sqrt(min(size, 10))
        return jnp.exp(logs).astype(float)


class Derivatives(NamedTuple):
    slopes: jax.Array  # A row for the value, and one for each constraint.
    curvatures: jax.Array  # Of the value. Only from central differences.


def displace(space: Space, centres: jax.Array, widths: jax.Array, places: jax.Array) -> jax.Array:
    """Moves each column to its place in its stencil. Beside a wall, both points go inward."""
    dims, lower, upper = space.dims, space.lower[:, None], space.upper[:, None]
    axes, width = jnp.arange(dims, dtype=jnp.int32)[:, None], widths[:, None]
    first = jnp.where(centres + width <= upper, width, -width)
    second = jnp.where((centres - first >= lower) & (centres - first <= upper), -first, 2 * first)
    places = places[None]
    return centres + jnp.where(places == axes, first, jnp.where(places == axes + dims, second, 0))


def record(
    samples: jax.Array, points: jax.Array, outputs: jax.Array, lane: jax.Array, start: jax.Array
) -> jax.Array:
    """Stores the lanes from `lane` on as the places from `start` on.

    `samples` has a column for each place: the coordinate that it moved, and then its outputs.
    """
    dims, places = len(points), jnp.arange(samples.shape[1], dtype=jnp.int32)
    lanes = jnp.clip(places - start + lane, 0, points.shape[1] - 1)
    moved = points.ravel().take(
        np.tile(np.arange(dims, dtype=np.int32), 2) * points.shape[1] + lanes, mode="clip"
    )
    new = jnp.concatenate([moved[None].astype(float), outputs.take(lanes, axis=1, mode="clip")])
    return jnp.where((places >= start)[None], new, samples)


def differentiate(
    space: Space,
    centre: jax.Array,
    outputs: jax.Array,
    samples: jax.Array,
    central: jax.Array,
    assumed: jax.Array,
) -> Derivatives:
    """In radii. Forward differences of the value are corrected for the `assumed` curvatures.

    A side that failed is left out, and a coordinate with no side has no slope.
    """
    sides = samples.reshape(-1, 2, space.dims)
    offsets = (sides[0] - centre[None]) / space.radius[None]
    first, second = jnp.unstack((sides[1:] - outputs[:, None, None]) / offsets[None], axis=1)
    second = jnp.where(central, second, jnp.nan)
    curvatures = 2 * (first - second) / (offsets[0] - offsets[1])[None]
    curvatures = jnp.where(jnp.isfinite(curvatures), curvatures, 0)
    bends = curvatures.at[0].set(jnp.where(central, curvatures[0], assumed))
    slopes = jnp.where(jnp.isfinite(first), first - bends * offsets[:1] / 2, second)
    return Derivatives(jnp.where(jnp.isfinite(slopes), slopes, 0), curvatures[0])
