"""The points of the highest expected improvement (Jones, Schonlau and Welch, 1998)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from fracax.solver.methods.adaptive.surrogate import process
from fracax.solver.numerics import random
from fracax.solver.problem.space import Space

ROWS = 96
MAX_DIMS = 32
_MOST_RUNNING = 32
_NEWEST = 24  # A full table has these, and the best of the others.
_FEWEST = 6  # With fewer values than this, points only keep apart.
_TRIES, _REACH, _REPULSION = 32, 0.85, 4.0
# Candidates are drawn anywhere and around the best points, and then around the best candidates.
_CANDIDATES, _ANYWHERE, _PARENTS, _ROUNDS = 128, 48, 4, 2
_SHORTEST, _LONGEST = 0.01, 0.6  # In radii.
_CHANGES = 2.0  # Coordinates that a candidate changes, at least, on average.
_OFFSET = 0.1  # Heights are logarithms, from this far below the best, in medians above it.
_PESSIMISM = 0.5  # How far above the mean, in deviations, an unexplored point is expected to be.


class Table(NamedTuple):
    """Columns: known points from the best on, then those that are running, then nothing."""

    points: np.ndarray
    heights: np.ndarray
    counts: np.ndarray  # Of known points, and of these with the running ones.


def tabulate(
    points: np.ndarray, values: np.ndarray, violations: np.ndarray, running: np.ndarray
) -> Table:
    """From rows in the order of their evaluation. A failed value is infinite."""
    running = running[-_MOST_RUNNING:]
    order = np.lexsort((values, violations))
    is_old = order < len(order) - _NEWEST
    kept = order[~is_old | (np.cumsum(is_old) <= ROWS - len(running) - _NEWEST)]
    columns, heights = np.zeros((points.shape[1], ROWS), points.dtype), np.zeros(ROWS)
    columns[:, : len(kept) + len(running)] = np.concatenate([points[kept], running]).T
    heights[: len(kept)] = _heights(values[kept], violations[kept])
    return Table(columns, heights, np.array([len(kept), len(kept) + len(running)]))


def _heights(values: np.ndarray, violations: np.ndarray) -> np.ndarray:
    """For sorted points. Logarithms keep a few very bad values from hiding the good ones."""
    is_valid = np.isfinite(values) & (violations == 0)
    heights = np.zeros(len(values))
    if (rises := values[is_valid] / 2 - values[is_valid][:1] / 2).any():
        heights[is_valid] = np.log1p(rises / (_OFFSET * np.median(rises[rises > 0])))
    if not is_valid.all():
        # The others follow, by their violation.
        places = np.unique(violations[~is_valid], return_inverse=True)[1]
        heights[~is_valid] = heights.max() + (1 + places) / (1 + places.max())
    if not heights.any() or np.ptp(heights) == 0:
        return np.zeros(len(values))
    return (heights - heights.mean()) / heights.std() - _PESSIMISM


def propose(
    space: Space, table: Table, fit: process.Fit, seed: random.Seed
) -> tuple[jax.Array, process.Fit]:
    """Returns columns, the most promising first, and the next fit."""
    is_known, is_used = jnp.arange(ROWS)[None] < table.counts[:, None]
    points, heights = (
        space.coordinates.snap(jnp.asarray(table.points).T).T,
        jnp.asarray(table.heights),
    )
    gaps = _gaps(space, points, points)
    fit = process.improve(fit, gaps, heights, is_known)
    posterior = process.condition(fit, gaps, heights, is_known, is_used)

    def refine(carry: tuple, seed: random.Seed) -> tuple[tuple, None]:
        parents, elite = carry
        anywhere = space.scatter(seed, "anywhere", _ANYWHERE)
        nearby = _vary(space, seed, jnp.tile(parents, _CANDIDATES // _PARENTS))
        candidates = space.coordinates.snap(jnp.concatenate([anywhere, nearby, elite], axis=1).T).T
        gaps = _gaps(space, candidates, points)
        gains = _log_improvement(heights[0], *posterior.predict(gaps))
        is_seen = jnp.any(jnp.all(gaps == 0, axis=0) & is_used[None], axis=1)
        gains = jnp.where(is_seen | jnp.isnan(gains), -jnp.inf, gains)
        elite = candidates[:, jax.lax.top_k(gains, _PARENTS)[1]]
        return (elite, elite), None

    best = points[:, :_PARENTS]
    elite = jax.lax.scan(refine, (best, best), random.bits(seed, "rounds", (_ROUNDS, 2)))[0][1]
    apart = _far_from(space, seed, points, is_used)
    elite = jnp.where(table.counts[0] < _FEWEST, apart, elite)
    return space.confine(jnp.concatenate([elite, apart], axis=1)), fit


def _far_from(space: Space, seed: random.Seed, points: jax.Array, is_used: jax.Array) -> jax.Array:
    """Random points that keep off the walls and off the others, and so try every category."""
    seeds = random.bits(seed, "design", (_TRIES, 2))
    tries = jax.vmap(lambda seed: space.somewhere(seed, "design", _REACH), out_axes=1)(seeds)
    closeness = jnp.exp(-_REPULSION * _gaps(space, tries, points)).sum(axis=0) @ is_used.astype(
        float
    )
    return tries[:, jax.lax.top_k(-closeness, _PARENTS)[1]]


def _gaps(space: Space, left: jax.Array, right: jax.Array) -> jax.Array:
    """Two categories are one radius apart, whatever their numbers."""
    differences = (left[:, :, None] - right[:, None]).astype(float)
    radius = space.radius[:, None, None]
    return jnp.where(radius > 0, (differences / radius) ** 2, (differences != 0).astype(float))


def _vary(space: Space, seed: random.Seed, points: jax.Array) -> jax.Array:
    reach, share = random.uniform(seed, "reach", (2, 1, points.shape[1]), space.dtype)
    moves = random.log_uniform(reach, _SHORTEST, _LONGEST) * space.radius[:, None]
    moves *= random.normal(seed, "moves", points.shape, space.dtype)
    chances = random.uniform(seed, "changes", points.shape, space.dtype)
    least = _CHANGES / space.dims
    # A new category is a long move, so it is rarer.
    chance = jnp.where(space.radius[:, None] > 0, jnp.maximum(share, least), min(least, 1) / 2)
    moved = space.draw_categories(seed, "moves", space.confine(points + moves))
    return jnp.where(chances < chance, moved, points)


def _log_improvement(best: jax.Array, mean: jax.Array, deviation: jax.Array) -> jax.Array:
    margin = (best - mean) / deviation
    gain = jnp.log(margin * norm.cdf(margin) + norm.pdf(margin))
    tail = norm.logpdf(margin) - 2 * jnp.log(-margin)  # Where the exact form cancels.
    return jnp.log(deviation) + jnp.where(margin > -10, gain, tail)
