"""The flat box that participants move in."""

import dataclasses

import jax
import jax.numpy as jnp

from fracax.solver.numerics import random
from fracax.solver.problem.coordinates import Coordinates
from fracax.solver.problem.logarithms import slope

# A search has converged within this share of a coordinate's size, which counts as at least
# `_SMALLEST_SIZE` radii and at most one.
_TOLERANCE, _SMALLEST_SIZE = 1e-6, 1e-3
_SMALLEST_DECODED_SIZE = 0.03


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Space:
    """The box, and where in it searches start.

    Attributes:
        lower: The walls. Infinite where the box is open.
        upper: Likewise.
        middle: With `radius`, the region that searches start from: the box, or the surroundings
            of `x0` where the box is open.
        radius: Half that region's width. Zero for a fixed coordinate or a categorical one.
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

    @property
    def is_ordered(self) -> jax.Array | bool:
        """Whether no coordinate is categorical."""
        categorical = self.coordinates.categorical
        return categorical is None or ~categorical.any()

    def linear_part(self) -> "Space":
        """Where first runs start. To a linear problem, a log scale beside it is a plateau."""
        if (logs := self.coordinates.logarithms) is None:
            return self
        has_both = (logs.knee > 0) & (logs.knee < self.upper)
        middle, radius = (
            jnp.where(has_both, self.upper / 2, a) for a in (self.middle, self.radius)
        )
        return dataclasses.replace(self, middle=middle, radius=radius)

    def without_logarithms(self) -> "Space":
        logs = self.coordinates.logarithms
        assert logs is not None
        is_log, lower = logs.knee > 0, self.decoded_walls[0]
        return dataclasses.replace(
            self,
            lower=lower,
            middle=jnp.where(is_log, lower / 2 + self.upper / 2, self.middle),
            radius=jnp.where(is_log, self.upper / 2 - lower / 2, self.radius),
            scale=None if self.scale is None else self.scale * slope(logs.knee, logs.start),
            starts=None if self.starts is None else logs.decode(self.starts.T).T,
            coordinates=dataclasses.replace(self.coordinates, logarithms=None),
        )

    @property
    def decoded_walls(self) -> tuple[jax.Array, jax.Array]:
        logs = self.coordinates.logarithms
        lower = self.lower if logs is None else jnp.where(logs.knee > 0, logs.lowest, self.lower)
        return lower, self.upper

    def decoded_radius(self, x: jax.Array) -> jax.Array:
        """How far a radius reaches from the decoded point `x`."""
        logs = self.coordinates.logarithms
        return self.radius if logs is None else self.radius * slope(logs.knee, x)

    def size(self, x: jax.Array) -> jax.Array:
        """Each coordinate's magnitude at a decoded point, as far as the box bears that out."""
        radius = self.decoded_radius(x)
        return jnp.clip(jnp.abs(x), _SMALLEST_DECODED_SIZE * radius, radius)

    def differences(self, x: jax.Array, order: int = 1) -> jax.Array:
        """Steps for one-sided differences at a decoded point. Two of them stay inside the box."""
        (lower, upper), eps = self.decoded_walls, jnp.finfo(self.dtype).eps
        width = jnp.maximum(eps ** (1 / (order + 1)) * self.size(x), 4 * eps * jnp.abs(x))
        below, above = (x - lower) / 2, (upper - x) / 2
        steps = jnp.where(above >= jnp.minimum(width, below), 1, -1).astype(self.dtype)
        steps *= jnp.minimum(width, jnp.maximum(below, above))
        return jnp.where(self.continuous, steps, 0)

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
        points = self.confine(self.middle[:, None] + self.radius[:, None] * offsets)
        return self.draw_categories(seed, name, points)

    def somewhere(self, seed: random.Seed, name: str, reach: jax.Array | float) -> jax.Array:
        """A uniform point within `reach` radii of the region's middle."""
        offsets = 2 * random.uniform(seed, name, (self.dims,), self.dtype) - 1
        point = self.middle + reach * self.radius * offsets
        return self.draw_categories(seed, name, point[:, None])[:, 0]

    def draw_categories(self, seed: random.Seed, name: str, points: jax.Array) -> jax.Array:
        """Gives the columns new ones, each as likely as any other."""
        if (categorical := self.coordinates.categorical) is None:
            return points
        shares = random.uniform(seed, f"{name} categories", points.shape, self.dtype)
        drawn = self.lower[:, None] + jnp.floor(shares * (self.upper - self.lower + 1)[:, None])
        return jnp.where(categorical[:, None], self.confine(drawn), points)

    def start(self, seed: random.Seed, name: str, reach: float) -> jax.Array:
        """The user's first point, or else `somewhere`."""
        if self.starts is not None:
            return self.starts[:, 0]
        return self.linear_part().somewhere(seed, name, reach)

    def first_points(self, seed: random.Seed, count: int) -> jax.Array:
        """The user's starting points, and random ones to make up the number."""
        points = self.scatter(seed, "first points", count)
        if self.starts is None:
            return points
        if self.scale is not None:
            noise = random.normal(seed, "about x0", points.shape, self.dtype)
            points = self.confine(self.starts[:, :1] + self.scale[:, None] * noise)
            points = self.draw_categories(seed, "about x0", points)
        return points.at[:, : self.starts.shape[1]].set(self.confine(self.starts))
