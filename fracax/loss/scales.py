"""The scale of the outputs and that of the loss's slope, neither of which the user has to give."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from fracax.loss.batch import Batch, LossFn

_RADIUS = 0.5  # In logits, or in standard deviations of the errors.
_LEAST_SHARE = 1 / 8  # Of the outputs' spread, so that large logits stay within reach.
_MARGIN_SHARE = 1 / 5  # Less wastes a trained model's logits; at 1 / 2 they grow without end.
_ROUNDING_SPREAD = 12**-0.5
_FAR, _FAR_BLOCKS = 2.0**16, 4
_LEAST_OTHERS = 7
# Each round clips to this many mean deviations, which takes most of an outlier away without a sort.
_WINSOR_ROUNDS, _WINSOR_REACH = 4, 3.0


def radius(batch: Batch) -> jax.Array:
    """One for each column. Targets shaped like the outputs show their scale; others mean logits."""
    targets, counted = batch.target_rows(), batch.counted[:, None]
    if targets is None:
        return _RADIUS * jnp.maximum(1, _LEAST_SHARE * _mean_and_spread(batch.rows, counted)[1])
    offset, errors = _mean_and_spread(batch.rows - targets, counted)
    centre, spread = _mean_and_spread(targets, counted)
    scale = jnp.clip(spread, _LEAST_SHARE * errors, errors)
    # One example, or equal errors, have no spread but that of rounding.
    usable = scale > 4 * jnp.finfo(scale.dtype).eps * (jnp.abs(centre) + jnp.abs(offset))
    scale = jnp.where(usable, scale, jnp.maximum(jnp.abs(offset), 1))
    # Labels and counts are often nearly all equal, which does not make their scale small.
    is_whole = jnp.all((targets == jnp.round(targets)) | ~counted, axis=0)
    return _RADIUS * jnp.where(is_whole, jnp.maximum(scale, _ROUNDING_SPREAD), scale)


def margin(batch: Batch) -> jax.Array:
    """How far a pixel or token is pushed past its decision boundary."""
    spread = _mean_and_spread(batch.rows, batch.counted[:, None])[1]
    return jnp.maximum(_RADIUS, _MARGIN_SHARE * spread.mean())


def slope(
    loss_fn: LossFn, batch: Batch, losses: jax.Array, slopes: jax.Array, radius: jax.Array
) -> jax.Array:
    """Each example's unit: the batch's slope far from the outputs, or at them if that has no limit.

    A unit that depends on where the outputs are weighs some minibatches above others.
    """
    # Signs alternate because a loss of logits ignores a shift of them all.
    signs = np.resize(np.array([1, -1], losses.dtype), (1, batch.layout.dims))
    blocks = signs * batch.blocks(_FAR_BLOCKS)[1]
    far = _FAR * (jnp.abs(batch.rows).max(axis=1) + radius.max())
    ways = np.concatenate([blocks, -blocks, 2 * blocks, -2 * blocks])
    rises = batch.probe(loss_fn, far[:, None], ways) - losses[None]
    rises = jnp.where(jnp.isnan(rises), jnp.inf, rises)
    once, twice = (half.max(axis=0) / far for half in jnp.split(rises, 2))
    has_limit = batch.counted & (jnp.abs(twice - 2 * once) < once / 10)
    is_lipschitz = 2 * has_limit.sum() > jnp.sum(batch.counted & jnp.isfinite(losses) & (once > 0))
    each = jnp.where(is_lipschitz, once, 2 * jnp.abs(slopes).max(axis=1))

    is_used = batch.counted & (each > 0) & jnp.isfinite(each)
    mean, spread = _mean_and_spread(each[:, None], is_used[:, None])
    # Leave one out, or a steep example would damp its own pull in every minibatch that holds it.
    others = is_used.sum(dtype=each.dtype) - 1
    own = jnp.minimum(each - mean, _WINSOR_REACH * spread) / others
    unit = mean - jnp.where(is_used & (others >= _LEAST_OTHERS), own, 0)
    return jnp.where(unit > 0, unit, 1)


def _mean_and_spread(columns: jax.Array, is_used: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Winsorized, for each column. Entries that are not finite are left out."""
    is_used &= jnp.isfinite(columns)
    count = jnp.maximum(is_used.sum(axis=0, dtype=columns.dtype), 1)

    def mean(values: jax.Array) -> jax.Array:
        return jnp.where(is_used, values, 0).sum(axis=0) / count

    clipped = columns
    for _ in range(_WINSOR_ROUNDS):
        centre = mean(clipped)[None]
        deviation = mean(jnp.abs(clipped - centre))[None]
        reach = _WINSOR_REACH * deviation
        clipped = jnp.clip(columns, centre - reach, centre + reach)
    # As a standard deviation, were the data normal.
    return centre[0], math.sqrt(math.pi / 2) * deviation[0]
