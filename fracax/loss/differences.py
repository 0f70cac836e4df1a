"""The limit of smoothing at radius zero: central differences, with a step for each output."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.loss.batch import Batch, LossFn
from fracax.swarm import random

_FIRST_STEP = 1 / 16  # Of the radius.
_ZOOM, _MAX_ROUNDS = 8.0, 12
# One-sided slopes this close, relative to their mean, have no kink between them that matters.
_STRAIGHT = 0.1
_TOLERANCE = 0.01  # Of a column's summed slopes.
_FAR, _FAR_BLOCKS = 2.0**16, 4


class _Search(NamedTuple):
    """All but `rounds` have a row for each block and a column for each example."""

    rounds: jax.Array
    step: jax.Array
    slope: jax.Array  # The best so far.
    error: jax.Array  # A bound on that of `slope`, or 0 once it is settled.


def gradient(
    loss_fn: LossFn,
    batch: Batch,
    losses: jax.Array,
    seed: random.Seed,
    popsize: int,
    radius: jax.Array,
) -> jax.Array:
    """Each pair of probes moves one output, so that a large column adds no noise to a small one.

    With more outputs than pairs it moves a block of them by random signs, as SPSA does.
    """
    (count, dims), dtype, eps = batch.rows.shape, losses.dtype, jnp.finfo(losses.dtype).eps
    size, blocks = _blocks(dims, popsize // 2, dtype)
    signs = jnp.sign(random.uniform(seed, "signs", batch.rows.shape, dtype) - 0.5)
    is_probed = (batch.counted & jnp.isfinite(losses))[None]
    magnitude = _largest(jnp.abs(batch.rows), size)

    def to_columns(values: jax.Array) -> jax.Array:
        return signs * jnp.repeat(values.T, size, axis=1)[:, :dims]

    def is_rough(search: _Search) -> jax.Array:
        is_open = search.error.sum(axis=1) > _TOLERANCE * jnp.abs(search.slope).sum(axis=1)
        return (search.rounds < _MAX_ROUNDS) & is_open.any()

    def refine(search: _Search) -> _Search:
        # A step that the outputs can take exactly.
        step = (magnitude + jnp.maximum(search.step, eps * magnitude)) - magnitude
        values = batch.probe(loss_fn, to_columns(step), np.concatenate([blocks, -blocks]))
        ahead, behind = values[: len(blocks)] - losses[None], losses[None] - values[len(blocks) :]
        slope, bend = (ahead + behind) / (2 * step), jnp.abs(ahead - behind) / (2 * step)
        rounding = eps * (jnp.abs(losses)[None] / step + jnp.abs(slope))
        error = bend + rounding / 2
        # A slope outside the last bound is noise from inside `loss_fn`.
        agrees = jnp.abs(slope - search.slope) <= 2 * search.error + error
        is_better = (error < search.error) & agrees
        size = jnp.abs(slope)
        is_settled = (bend <= _STRAIGHT * size) & (rounding <= _TOLERANCE * size)
        return _Search(
            search.rounds + 1,
            jnp.where(bend <= 2 * rounding, step * _ZOOM, step / _ZOOM),
            jnp.where(is_better, slope, search.slope),
            jnp.where(is_better, jnp.where(is_settled, 0, error), search.error),
        )

    # Unequal steps, so that equal examples do not all round the same way.
    jitter = 1 + random.uniform(seed, "steps", (len(blocks), count), dtype)
    zeros = jnp.zeros_like(magnitude)
    step = zeros - _FIRST_STEP / size * _largest(-radius[None], size) * jitter
    start = _Search(jnp.zeros([], int), step, zeros, jnp.where(is_probed, jnp.inf, zeros))
    slopes = jax.lax.while_loop(is_rough, refine, start).slope
    return to_columns(slopes / _unit(loss_fn, batch, losses, slopes, radius))


def _unit(
    loss_fn: LossFn, batch: Batch, losses: jax.Array, slopes: jax.Array, radius: jax.Array
) -> jax.Array:
    """The slope far from the outputs if it has a limit, and otherwise a typical one at them.

    A unit that depended on where the outputs are would weigh some minibatches above others.
    """
    dims = batch.layout.dims
    blocks = _blocks(dims, _FAR_BLOCKS, losses.dtype)[1]
    # Signs alternate because a loss of logits ignores a shift of them all.
    blocks = blocks * np.resize(np.array([1, -1], losses.dtype), dims)
    far = _FAR * (jnp.abs(batch.rows).max(axis=1) + radius.max())
    ways = np.concatenate([blocks, -blocks, 2 * blocks, -2 * blocks])
    rises = batch.probe(loss_fn, far[:, None], ways) - losses[None]
    rises = jnp.where(jnp.isnan(rises), jnp.inf, rises)
    near, further = (half.max(axis=0) / far for half in jnp.split(rises, 2))
    has_limit = jnp.isfinite(further) & (jnp.abs(further - 2 * near) < near / 10)
    is_lipschitz = 2 * jnp.sum(has_limit & batch.counted) > jnp.sum(batch.counted & (near > 0))
    each = jnp.where(is_lipschitz, near, 2 * jnp.abs(slopes).max(axis=0))
    unit = batch.mean_and_spread(jnp.where(each > 0, each, jnp.nan)[:, None])[0][0]
    return jnp.where(unit > 0, unit, 1)


def _blocks(dims: int, most: int, dtype: np.dtype) -> tuple[int, np.ndarray]:
    """The size of at most `most` blocks of neighbouring columns, and a mask for each."""
    size = math.ceil(dims / most)
    owners = np.arange(dims) // size
    return size, (owners == np.unique(owners)[:, None]).astype(dtype)


def _largest(rows: jax.Array, size: int) -> jax.Array:
    """In each block of `size` columns, with a row for each block."""
    rows = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % size)), constant_values=-jnp.inf)
    return jax.vmap(lambda row: row.reshape(-1, size).max(axis=1), out_axes=1)(rows)
