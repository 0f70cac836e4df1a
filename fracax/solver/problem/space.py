"""The flat box that participants move in."""

import dataclasses

import jax
import jax.numpy as jnp

from fracax.solver.numerics import random
from fracax.solver.problem.coordinates import Coordinates

# A search has converged within this share of a coordinate's size, which counts as at least
# `_SMALLEST_SIZE` radii and at most one.
_TOLERANCE, _SMALLEST_SIZE = 1e-6, 1e-3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Space:
    """The box, and where in it searches start.

    Attributes:
        lower: The walls. Infinite where the box is open.
        upper: Likewise.
        middle: With `radius`, the region that searches start from: the box, or the surroundings
            of `x0` where the box is open.
        radius: Half that region's width. Zero for a fixed coordinate.
        scale: The user's spread of the first points about `x0`, if any.
        starts: The user's `x0` and then their population, as columns.
    """

    lower: jax.Array
    upper: jax.Array
    middle: jax.Array
    radius: jax.Array
    scale: jax.Array | None
    starts: jax.Array | None
    coordinates: Coordinates

    @property
    def dims(self) -> int:
        return self.coordinates.layout.dims

    @property
    def dtype(self) -> jnp.dtype:
        return self.lower.dtype

    @property
    def continuous(self) -> jax.Array:
        """The coordinates that are neither fixed nor whole."""
        integer = self.coordinates.integer
        return self.radius > 0 if integer is None else (self.radius > 0) & ~integer

    def in_radii(self, vector: jax.Array) -> jax.Array:
        return jnp.where(self.radius > 0, vector / self.radius, 0)

    def is_blocked(self, point: jax.Array, gradient: jax.Array) -> jax.Array:
        """The coordinates in which the way down leads through a wall."""
        return jnp.where(gradient > 0, point <= self.lower, point >= self.upper)

    def confine(self, points: jax.Array) -> jax.Array:
        """Stops columns at the walls. Even a NaN ends up inside, and finite."""
        largest = jnp.finfo(self.dtype).max
        lower = jnp.maximum(self.lower, -largest)[:, None]
        upper = jnp.minimum(self.upper, largest)[:, None]
        return jnp.where(points > lower, jnp.where(points < upper, points, upper), lower)

    def reflect(self, points: jax.Array) -> jax.Array:
        """Bounces columns off the walls once; one that would cross the whole box stops there."""
        stopped = self.confine(points)
        return self.confine(stopped + (stopped - points))

    def tolerance(self, point: jax.Array) -> jax.Array:
        """For each coordinate, the distance from `point` within which a search has converged."""
        size = jnp.clip(jnp.abs(point), _SMALLEST_SIZE * self.radius, self.radius)
        return jnp.maximum(_TOLERANCE * size, jnp.finfo(self.dtype).eps * jnp.abs(point))

    def scatter(self, seed: random.Seed, name: str, count: int) -> jax.Array:
        """Uniform points in the starting region."""
        offsets = 2 * random.uniform(seed, name, (self.dims, count), self.dtype) - 1
        return self.confine(self.middle[:, None] + self.radius[:, None] * offsets)

    def somewhere(self, seed: random.Seed, name: str, reach: jax.Array | float) -> jax.Array:
        """A uniform point within `reach` radii of the region's middle."""
        offsets = 2 * random.uniform(seed, name, (self.dims,), self.dtype) - 1
        return self.middle + reach * self.radius * offsets

    def start(self, seed: random.Seed, name: str, reach: float) -> jax.Array:
        """The user's first point, or else `somewhere`."""
        return self.somewhere(seed, name, reach) if self.starts is None else self.starts[:, 0]

    def first_points(self, seed: random.Seed, count: int) -> jax.Array:
        """The user's starting points, and random ones to make up the number."""
        points = self.scatter(seed, "first points", count)
        if self.starts is None:
            return points
        if self.scale is not None:
            noise = random.normal(seed, "about x0", points.shape, self.dtype)
            points = self.confine(self.starts[:, :1] + self.scale[:, None] * noise)
        return points.at[:, : self.starts.shape[1]].set(self.confine(self.starts))
