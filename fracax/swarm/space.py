"""The flat search space that the moves work in."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.layout import Layout


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Space:
    """Positions stay in the user's units, which keeps a float's full precision near zero.

    Attributes:
        lower: The walls, made finite.
        upper: Likewise.
        middle: With `radius`, the region that searches start from: the box, or the surroundings
            of `x0` where the box is open.
        radius: Half that region's width. Zero for a fixed coordinate.
        scale: The user's spread of the first points about `x0`, if any.
        starts: The user's `x0` and then their population, as columns.
        integer: The coordinates that are rounded for evaluation. The moves keep their fractions.
    """

    lower: jax.Array
    upper: jax.Array
    middle: jax.Array
    radius: jax.Array
    scale: jax.Array | None
    starts: jax.Array | None
    integer: jax.Array | None
    layout: Layout = dataclasses.field(metadata={"static": True})

    @property
    def dims(self) -> int:
        return self.layout.dims

    @property
    def dtype(self) -> jnp.dtype:
        return self.lower.dtype

    def confine(self, points: jax.Array) -> jax.Array:
        """Stops columns at the walls. Even a NaN ends up inside."""
        lower, upper = self.lower[:, None], self.upper[:, None]
        return jnp.where(points > lower, jnp.where(points < upper, points, upper), lower)

    def reflect(self, points: jax.Array) -> jax.Array:
        """Bounces columns off the walls once; one that would cross the whole box stops there."""
        stopped = self.confine(points)
        return self.confine(stopped + (stopped - points))

    def present(self, rows: jax.Array) -> Any:
        """Points along the last axis, as the user sees them: rounded, and in their pytree."""
        if self.integer is not None:
            whole = jnp.where(jnp.abs(rows) <= 0.5, 0, jnp.round(rows))  # Never -0.
            rows = jnp.where(self.integer, whole, rows)
        return self.layout.unflatten(rows)

    def scatter(self, seed: random.Seed, name: str, count: int) -> jax.Array:
        """Uniform points in the starting region."""
        offsets = 2 * random.uniform(seed, name, (self.dims, count), self.dtype) - 1
        return self.confine(self.middle[:, None] + self.radius[:, None] * offsets)

    def first_points(self, seed: random.Seed, count: int) -> jax.Array:
        """The user's starting points, and random ones to make up the number."""
        points = self.scatter(seed, "first points", count)
        if self.starts is None:
            return points
        if self.scale is not None:
            noise = random.normal(seed, "about x0", points.shape, self.dtype)
            points = self.confine(self.starts[:, :1] + self.scale[:, None] * noise)
        return points.at[:, : self.starts.shape[1]].set(self.starts)
