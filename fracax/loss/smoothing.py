"""The gradient of a rough loss, smoothed by a normal distribution, from mirrored probes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn
from fracax.solver.numerics import random

_ZOOM, MAX_ROUNDS = 4.0, 9
_MOST_FAILURES = 0.1
_LEAST_SUCCESS = 0.02


class _Search(NamedTuple):
    seed: random.Seed
    zoom: jax.Array
    # The rest have an entry for each example.
    slopes: jax.Array  # In units of `sizes`.
    sizes: jax.Array  # The largest change of loss.
    lowest: jax.Array  # The lowest loss seen.
    is_flat: jax.Array
    is_cramped: jax.Array


def gradient(
    loss_fn: LossFn,
    batch: Batch,
    losses: jax.Array,
    seed: random.Seed,
    popsize: int,
    radius: jax.Array,
    rounds: int,
) -> jax.Array:
    """`radius` is one number, or one for each column. Examples that learn nothing are probed again.

    One on a plateau looks further until its loss changes, unless the batch has seen none lower.
    One that is cramped by the edge of the loss's domain looks closer, until its probes fit.
    """
    dtype, is_valid = losses.dtype, batch.counted & jnp.isfinite(losses)
    # The examples share the directions and differ by signs, which leaves few numbers to draw and
    # one matrix product.
    signs = jnp.sign(random.uniform(seed, "signs", batch.rows.shape, dtype) - 0.5)
    reach = signs * radius.astype(dtype).reshape(1, -1)

    def repeats(search: _Search) -> jax.Array:
        may_gain = (is_valid & (losses > search.lowest.min())) | jnp.all(search.sizes == 0)
        is_open = search.is_cramped | (search.is_flat & may_gain)
        return (search.zoom < _ZOOM**rounds) & jnp.any(is_open)

    def probe(search: _Search) -> _Search:
        seed, zoom, slopes, sizes, lowest, is_flat, is_cramped = search
        # Normal, because only a round cloud gives the gradient of one smoothed loss.
        half = random.normal(seed, "directions", (popsize // 2, batch.layout.dims), dtype)
        directions, widths = jnp.concatenate([half, -half]), jnp.where(is_cramped, 1 / zoom, zoom)
        pending = batch.only(is_flat | is_cramped)
        values = pending.probe(loss_fn, widths[:, None] * reach, directions)
        changes = jnp.where(pending.counted[None], _changes(values, losses[None]), 0)
        size, best = jnp.abs(changes).max(axis=0), changes.min(axis=0)
        failed = jnp.mean(~jnp.isfinite(values), axis=0) > _MOST_FAILURES

        # Further out, a gain counts for less, and an example with nothing to gain is left alone.
        is_news = jnp.where(is_cramped, ~failed & (size > 0), is_flat & ((zoom == 1) | (best < 0)))
        weight = jnp.where(is_cramped | (zoom == 1), zoom, 1 / (_ZOOM * zoom))
        pulls = _pulls(changes / jnp.where(size > 0, size, 1)[None])
        found = jnp.matmul(pulls.T, directions, precision="highest") / popsize
        return _Search(
            random.next_seed(seed),
            zoom * _ZOOM,
            jnp.where(is_news[:, None], found, slopes),
            jnp.where(is_news, weight * size, sizes),
            jnp.minimum(lowest, jnp.where(is_valid, losses + 2 * best, jnp.inf)),
            is_flat & (size == 0),
            (is_cramped | (zoom == 1)) & failed & is_valid,
        )

    zeros = jnp.zeros_like(losses)
    never, zoom, slopes = zeros > 0, jnp.ones([], dtype), jnp.zeros_like(batch.rows)
    start = _Search(seed, zoom, slopes, zeros, zeros + jnp.inf, batch.counted | never, never)
    end = jax.lax.while_loop(repeats, probe, start)
    # One unit for the whole batch, so that a costly example still pulls harder than a cheap one.
    unit = end.sizes.max()
    return signs * end.slopes * (end.sizes / jnp.where(unit > 0, unit, 1))[:, None]


def _changes(values: jax.Array, losses: jax.Array) -> jax.Array:
    """Half of what each probe adds to its example's loss, so that it is always finite."""
    finite = jnp.isfinite(values)
    # A pair counts whole or not at all, or the edge of the loss's domain would repel the output.
    whole = finite & jnp.roll(finite, len(values) // 2, axis=0)
    changes = jnp.where(whole & jnp.isfinite(losses), values / 2 - losses / 2, 0)
    # From outside the domain, any finite probe is as large a gain as the batch has seen.
    gain = jnp.abs(changes).max()
    return jnp.where(~jnp.isfinite(losses) & finite, -jnp.where(gain > 0, gain, 1), changes)


def _pulls(changes: jax.Array) -> jax.Array:
    """Turns the gradient of the expected loss into that of the log of the chance of success.

    For the 0-1 loss that makes a rare success count fully, as cross-entropy does.
    """
    worst, best = changes.max(axis=0, keepdims=True), changes.min(axis=0, keepdims=True)
    mean = changes.mean(axis=0, keepdims=True)
    success = (worst - mean) / jnp.where(worst > best, worst - best, 1)
    return (changes - worst) / (success + _LEAST_SUCCESS)
