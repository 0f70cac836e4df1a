"""HMC particles that orbit a centre, and the learning of their mass matrix.

In a harmonic well whose inverse mass is `A @ A.T`, an orbit is
`centre + A @ (position * cos(angle) + momentum * sin(angle))`. Ranking the evaluated points takes
the Metropolis test's place, and the rules that learn from the ranks are those of active CMA-ES,
with `A` updated by a matrix product as in MA-ES.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.swarm.ranking import ranks
from fracax.swarm.space import Space

# Above this the mass is diagonal, so that an evaluation's cost grows linearly.
MAX_DENSE_DIMS = 128

# Multiples of CMA-ES's usual rates.
_RANK_ONE_GAIN = 1.1
_RANK_MU_GAIN = 1.6
_DIAGONAL_GAIN, _LONE_DIAGONAL_GAIN = 0.5, 2.5
# Mirrored pairs cancel the slope, which leaves a cleaner signal for the diagonal.
_MIRRORED_GAIN = 2.0
_DAMPING_GAIN = 1.4
_MAX_RATE = 0.8
_WALL_PENALTY = 0.8
_WALL_SLACK = 3.0  # How many spreads the centre may lie outside the box.
# A wide orbit sheds batches once its ranks follow the distance from the centre this closely.
_BOWL_CORRELATION = 0.86
_BOWL_SPREAD = 0.03

# GPUs and TPUs would otherwise round the operands to about three digits.
_matmul = functools.partial(jnp.matmul, precision="highest")


class Sums(NamedTuple):
    """What the batches since the last update have shown, in whitened coordinates."""

    batches: jax.Array
    step: jax.Array
    step_variance: jax.Array  # Of `step`, had the ranks been random.
    stretch: jax.Array
    bowl: jax.Array


class Orbits(NamedTuple):
    centre: jax.Array
    amplitude: jax.Array  # `A` is `diag(amplitude) @ shape`.
    shape: jax.Array  # A matrix, or its diagonal.
    # Batches averaged into one update: a larger population with no larger arrays.
    width: jax.Array
    amplitude_path: jax.Array
    shape_path: jax.Array
    sums: Sums


def launch(centre: jax.Array, amplitude: jax.Array, width: jax.Array | float) -> Orbits:
    dims, dtype = len(centre), centre.dtype
    shape = jnp.eye(dims, dtype=dtype) if dims <= MAX_DENSE_DIMS else jnp.ones_like(centre)
    zero, zeros = jnp.zeros([], dtype), jnp.zeros_like(centre)
    sums = Sums(zero, zeros, zero, jnp.zeros_like(shape), zero)
    return Orbits(centre, amplitude, shape, jnp.asarray(width, dtype), zeros, zeros, sums)


def spread(orbits: Orbits) -> jax.Array:
    """The standard deviation of each coordinate."""
    return orbits.amplitude * _row_norms(orbits.shape)


def pair_up(orbits: Orbits, noise: jax.Array) -> jax.Array:
    """Turns normal columns into whitened points, two on each orbit.

    Half a turn apart they are mirror images, which steadies a small population. A quarter turn
    apart they are independent, which serves a large one better.
    """
    return jnp.where(orbits.width > 1, noise, mirror(noise))


def mirror(columns: jax.Array) -> jax.Array:
    """Replaces the second half of the columns by the first, half a turn on."""
    half = columns[:, : columns.shape[1] // 2]
    return jnp.concatenate([half, -half], axis=1)


def place(orbits: Orbits, whitened: jax.Array) -> jax.Array:
    return orbits.centre[:, None] + orbits.amplitude[:, None] * _apply(orbits.shape, whitened)


def rank(orbits: Orbits, merit: jax.Array, overshoot: jax.Array) -> jax.Array:
    """Ranks by merit, and against points that a wall stopped, or the centre would drift out."""
    dims, count = overshoot.shape
    outside = jnp.where(overshoot == 0, 0, overshoot / spread(orbits)[:, None])
    penalty = _WALL_PENALTY * count / dims * jnp.sum(outside**2, axis=0)
    return ranks(ranks(merit).astype(penalty.dtype) + penalty)


def learn(orbits: Orbits, space: Space, whitened: jax.Array, places: jax.Array) -> Orbits:
    """Adds a ranked batch to the sums, and updates the orbits once there are enough."""
    dims, count = whitened.shape
    best_half, worst_half, selected = _weights(count, whitened.dtype)
    weights = jnp.take(best_half, places, mode="clip")
    squares = jnp.sum(whitened**2, axis=0)
    # Bad points shrink the shape by their direction alone, so that a far one cannot collapse it.
    signed = weights - jnp.take(worst_half, places, mode="clip") * dims / squares
    cancelled = 2 * jnp.sum(weights[: count // 2] * weights[count // 2 :])
    batch = Sums(
        batches=jnp.ones_like(orbits.width),
        step=_matmul(whitened, weights),
        step_variance=1 / selected - jnp.where(orbits.width > 1, 0, cancelled),
        stretch=_outer(orbits.shape, whitened * signed[None], whitened),
        bowl=_correlation_with_places(squares, places),
    )
    orbits = orbits._replace(sums=jax.tree.map(jnp.add, orbits.sums, batch))
    return jax.lax.cond(
        orbits.sums.batches >= orbits.width,
        lambda: _update(orbits, space, selected),
        lambda: orbits,
    )


def _update(orbits: Orbits, space: Space, selected: float) -> Orbits:
    sums, shape, width = orbits.sums, orbits.shape, orbits.width
    dims, mu = space.dims, width * selected
    direction = sums.step / jnp.sqrt(sums.step_variance)

    # The amplitude grows while successive steps agree and shrinks while they cancel.
    rate = (mu + 2) / (dims + mu + 5)
    damping = _DAMPING_GAIN * (1 + rate + 2 * jnp.maximum(0, jnp.sqrt((mu - 1) / (dims + 1)) - 1))
    amplitude_path = _accumulate(orbits.amplitude_path, direction, rate)
    length = jnp.linalg.norm(amplitude_path) / _mean_normal_length(dims)
    amplitude = orbits.amplitude * jnp.exp(jnp.minimum(1, rate / damping * (length - 1)))

    # While the amplitude is still catching up, a long path says nothing about the shape.
    direction = jnp.where(length < 1.4 + 2 / (dims + 1), direction, 0)
    shape_path = _accumulate(
        orbits.shape_path, direction, (4 + mu / dims) / (dims + 4 + 2 * mu / dims)
    )
    rank_one, rank_mu = _shape_rates(shape, mu, width)
    identity = jnp.eye(dims, dtype=shape.dtype) if shape.ndim == 2 else 1
    along_path = _outer(shape, shape_path[:, None], shape_path[:, None]) - identity
    change = (rank_one * along_path + rank_mu * sums.stretch / width) / 2
    new_shape = shape + (_matmul(shape, change) if shape.ndim == 2 else shape * change)

    if space.integer is not None:
        amplitude = jnp.maximum(amplitude, _least_spread(space) / _row_norms(new_shape))
    spreads = spread(orbits)
    in_bowl = (sums.bowl > _BOWL_CORRELATION * width) & jnp.all(
        spreads <= _BOWL_SPREAD * space.radius
    )
    # Far outside, every point would land on the wall and nothing would lead back.
    centre, slack = place(orbits, sums.step[:, None] / width)[:, 0], _WALL_SLACK * spreads
    return Orbits(
        centre=jnp.clip(centre, space.lower - slack, space.upper + slack),
        amplitude=amplitude,
        shape=new_shape,
        width=jnp.where(in_bowl, jnp.ceil(width / 2), width),
        amplitude_path=amplitude_path,
        shape_path=shape_path,
        sums=jax.tree.map(jnp.zeros_like, sums),
    )


def _shape_rates(shape: jax.Array, mu: jax.Array, width: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The diagonal has fewer entries to learn than the matrix, so it learns faster."""
    dims, evidence = len(shape), mu - 1.75 + 1 / mu
    per_diagonal = 1 / (4 * (dims + 1) ** 0.75 + mu / 2)
    boost = jnp.where(width > 1, 1, _MIRRORED_GAIN)
    if shape.ndim == 1:
        rate = _LONE_DIAGONAL_GAIN * boost * evidence * per_diagonal
        return _RANK_ONE_GAIN * per_diagonal / 2, jnp.minimum(_MAX_RATE, rate)
    dense = _RANK_MU_GAIN * 2 / ((dims + 2) ** 2 + mu)
    diagonal = jnp.maximum(dense, _DIAGONAL_GAIN * boost * per_diagonal)
    rates = evidence * jnp.where(jnp.eye(dims, dtype=bool), diagonal, dense)
    return _RANK_ONE_GAIN * 2 / ((dims + 1.3) ** 2 + mu), jnp.minimum(_MAX_RATE, rates)


def _least_spread(space: Space) -> jax.Array:
    """Enough that about one point in four changes some integer, however settled the rest are."""
    assert space.integer is not None
    free = space.integer & (space.radius > 0)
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


def _row_norms(shape: jax.Array) -> jax.Array:
    return jnp.linalg.norm(shape, axis=1) if shape.ndim == 2 else jnp.abs(shape)


def _apply(shape: jax.Array, columns: jax.Array) -> jax.Array:
    return _matmul(shape, columns) if shape.ndim == 2 else shape[:, None] * columns


def _outer(shape: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right.T`, or only its diagonal if `shape` is one."""
    return _matmul(left, right.T) if shape.ndim == 2 else jnp.sum(left * right, axis=1)
