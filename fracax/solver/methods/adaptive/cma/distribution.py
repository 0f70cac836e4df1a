"""The search distribution of active CMA-ES: `mean + step_size * (A @ z)` for a normal `z`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.methods.adaptive.cma.metric import Metric, identity
from fracax.solver.numerics.precision import matmul
from fracax.solver.numerics.statistics import ranks
from fracax.solver.problem.space import Space

_DAMPING_GAIN = 1.4  # A multiple of CMA-ES's usual damping.
_WALL_PENALTY = 0.8
_WALL_SLACK = 3.0  # How many standard deviations the mean may lie outside the box.
# A large population halves once its ranks follow the distance from the mean this closely.
_BOWL_CORRELATION = 0.86
_BOWL_DEVIATION = 0.03


class Sums(NamedTuple):
    """What the batches since the last update have shown, in whitened coordinates."""

    batches: jax.Array
    step: jax.Array
    step_variance: jax.Array  # Of `step`, had the ranks been random.
    rank_mu: jax.Array
    bowl: jax.Array


class Distribution(NamedTuple):
    mean: jax.Array
    step_size: jax.Array  # For each coordinate.
    metric: Metric
    batches_per_update: jax.Array  # A larger population with no larger arrays.
    step_size_path: jax.Array
    metric_path: jax.Array
    sums: Sums

    @classmethod
    def at(cls, mean: jax.Array, step_size: jax.Array, batches: jax.Array | int) -> "Distribution":
        metric = identity(len(mean), mean.dtype)
        zero, zeros = jnp.zeros([], mean.dtype), jnp.zeros_like(mean)
        sums = Sums(zero, zeros, zero, jnp.zeros_like(metric.factor), zero)
        return cls(mean, step_size, metric, jnp.asarray(batches, mean.dtype), zeros, zeros, sums)

    @property
    def deviations(self) -> jax.Array:
        """The standard deviation of each coordinate."""
        return self.step_size * self.metric.deviations()

    @property
    def mirrored(self) -> jax.Array:
        """Mirrored pairs steady a small population. Independent points serve a large one better."""
        return self.batches_per_update <= 1

    def whiten(self, noise: jax.Array) -> jax.Array:
        half = noise[:, : noise.shape[1] // 2]
        return jnp.where(self.mirrored, jnp.concatenate([half, -half], axis=1), noise)

    def place(self, whitened: jax.Array) -> jax.Array:
        return self.mean[:, None] + self.step_size[:, None] * self.metric.apply(whitened)


def rank(distribution: Distribution, merit: jax.Array, overshoot: jax.Array) -> jax.Array:
    """Ranks by merit, and against points that a wall stopped, or the mean would drift out."""
    dims, count = overshoot.shape
    outside = jnp.where(overshoot == 0, 0, overshoot / distribution.deviations[:, None])
    penalty = _WALL_PENALTY * count / dims * jnp.sum(outside**2, axis=0)
    return ranks(ranks(merit).astype(penalty.dtype) + penalty)


def learn(old: Distribution, space: Space, whitened: jax.Array, places: jax.Array) -> Distribution:
    """Adds a ranked batch to the sums, and updates the distribution once there are enough."""
    dims, count = whitened.shape
    best_half, worst_half, selected = _weights(count, whitened.dtype)
    weights = jnp.take(best_half, places, mode="clip")
    squares = jnp.sum(whitened**2, axis=0)
    # Bad points shrink the metric by their direction alone, so that a far one cannot collapse it.
    signed = weights - jnp.take(worst_half, places, mode="clip") * dims / squares
    cancelled = 2 * jnp.sum(weights[: count // 2] * weights[count // 2 :])
    batch = Sums(
        batches=jnp.ones_like(old.batches_per_update),
        step=matmul(whitened, weights),
        step_variance=1 / selected - jnp.where(old.mirrored, cancelled, 0),
        rank_mu=old.metric.outer(whitened * signed[None], whitened),
        bowl=_correlation_with_places(squares, places),
    )
    summed = old._replace(sums=jax.tree.map(jnp.add, old.sums, batch))
    return jax.lax.cond(
        summed.sums.batches >= old.batches_per_update,
        lambda: _update(summed, space, selected),
        lambda: summed,
    )


def _update(old: Distribution, space: Space, selected: float) -> Distribution:
    sums, batches = old.sums, old.batches_per_update
    dims, mu = space.dims, batches * selected
    direction = sums.step / jnp.sqrt(sums.step_variance)

    # Cumulative step-size adaptation: it grows while steps agree and shrinks while they cancel.
    rate = (mu + 2) / (dims + mu + 5)
    damping = _DAMPING_GAIN * (1 + rate + 2 * jnp.maximum(0, jnp.sqrt((mu - 1) / (dims + 1)) - 1))
    step_size_path = _accumulate(old.step_size_path, direction, rate)
    length = jnp.linalg.norm(step_size_path) / _mean_normal_length(dims)
    step_size = old.step_size * jnp.exp(jnp.minimum(1, rate / damping * (length - 1)))

    # While the step size is still catching up, a long path says nothing about the metric.
    direction = jnp.where(length < 1.4 + 2 / (dims + 1), direction, 0)
    rate = (4 + mu / dims) / (dims + 4 + 2 * mu / dims)
    metric_path = _accumulate(old.metric_path, direction, rate)
    metric = old.metric.update(metric_path, sums.rank_mu / batches, mu, old.mirrored)

    if (integer := space.coordinates.integer) is not None:
        step_size = jnp.maximum(step_size, _least_deviations(space, integer) / metric.deviations())
    deviations = old.deviations
    in_bowl = sums.bowl > _BOWL_CORRELATION * batches
    in_bowl &= jnp.all(deviations <= _BOWL_DEVIATION * space.radius)
    # Far outside, every point would land on the wall and nothing would lead back.
    mean, slack = old.place(sums.step[:, None] / batches)[:, 0], _WALL_SLACK * deviations
    return Distribution(
        mean=jnp.clip(mean, space.lower - slack, space.upper + slack),
        step_size=step_size,
        metric=metric,
        batches_per_update=jnp.where(in_bowl, jnp.ceil(batches / 2), batches),
        step_size_path=step_size_path,
        metric_path=metric_path,
        sums=jax.tree.map(jnp.zeros_like, sums),
    )


def _least_deviations(space: Space, integer: jax.Array) -> jax.Array:
    """Enough that about one point in four changes some integer, however settled the rest are."""
    free = integer & (space.radius > 0)
    tail = 1 / (8 * (free.sum().astype(space.dtype) + 1))
    return jnp.where(free, -0.5 / jax.scipy.special.ndtri(tail), 0)


def _weights(count: int, dtype: jnp.dtype) -> tuple[np.ndarray, np.ndarray, float]:
    """By place: weights for the better half and for the worse, and the number in effect chosen."""
    raw = math.log((count + 1) / 2) - np.log(np.arange(1, count + 1))
    best, worst = (half / half.sum() for half in (np.maximum(raw, 0), np.maximum(-raw, 0)))
    return best.astype(dtype), worst.astype(dtype), float(1 / np.sum(best**2))


def _accumulate(path: jax.Array, direction: jax.Array, rate: jax.Array) -> jax.Array:
    return (1 - rate) * path + jnp.sqrt(rate * (2 - rate)) * direction


def _mean_normal_length(dims: int) -> float:
    return math.sqrt(2) * math.exp(math.lgamma((dims + 1) / 2) - math.lgamma(dims / 2))


def _correlation_with_places(values: jax.Array, places: jax.Array) -> jax.Array:
    count = len(places)
    centred = (places.astype(values.dtype) - (count - 1) / 2) / math.sqrt((count**2 - 1) / 12)
    return jnp.mean(centred * values) / values.std()
