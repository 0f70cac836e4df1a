"""The gradient of a rough loss, smoothed by a normal distribution, from mirrored probes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn
from fracax.swarm import random

_ZOOM, _MAX_ZOOM = 4.0, 4.0**8
_MOST_FAILURES = 0.1
_LEAST_SUCCESS = 0.02


def gradient(
    loss_fn: LossFn,
    batch: Batch,
    losses: jax.Array,
    seed: random.Seed,
    popsize: int,
    radius: jax.Array,
) -> jax.Array:
    """In units of `radius`, which is one number or one for each column."""
    dtype = batch.rows.dtype
    # Normal, because only a round cloud gives the gradient of one smoothed loss. The examples share
    # the directions and differ by signs, which leaves few numbers to draw and one matrix product.
    half = random.normal(seed, "directions", (popsize // 2, batch.layout.dims), dtype)
    directions = jnp.concatenate([half, -half])
    signs = jnp.sign(random.uniform(seed, "signs", batch.rows.shape, dtype) - 0.5)
    reach = signs * radius.astype(dtype).reshape(1, -1)

    def evaluate(widths: jax.Array) -> jax.Array:
        return batch.probe(loss_fn, widths.T * reach, directions)

    changes = _probe(evaluate, losses[None], batch.counted[None], popsize)
    return signs * jnp.matmul(_pulls(changes).T, directions, precision="highest") / popsize


def _probe(
    evaluate: Callable[[jax.Array], jax.Array], losses: jax.Array, counted: jax.Array, popsize: int
) -> jax.Array:
    """The changes of loss, a column for each example. Those that learn nothing are probed again.

    An example on a plateau looks further until its loss changes, unless the batch has seen none
    lower. One that is cramped by the edge of the loss's domain looks closer, until its probes fit.
    """

    def is_flat(changes: jax.Array) -> jax.Array:
        return jnp.all(changes == 0, axis=0, keepdims=True)

    def repeats(carry: tuple) -> jax.Array:
        zoom, known, flat, cramped = carry
        is_valid = counted & jnp.isfinite(losses)
        lowest = jnp.where(is_valid, losses / 2 + known.min(axis=0, keepdims=True), jnp.inf).min()
        may_gain = (is_valid & (losses / 2 > lowest)) | jnp.all(known == 0)
        return (zoom <= _MAX_ZOOM) & jnp.any(cramped | (flat & may_gain))

    def probe(carry: tuple) -> tuple:
        zoom, known, flat, cramped = carry
        values = evaluate(jnp.where(cramped, 1 / zoom, zoom))
        changes = jnp.where(counted, _changes(values, losses), 0)
        failed = jnp.mean(~jnp.isfinite(values), axis=0, keepdims=True) > _MOST_FAILURES
        # Further out, a gain counts for less, and an example with nothing to gain is left alone.
        gains = (zoom == 1) | (changes.min(axis=0, keepdims=True) < 0)
        discount = jnp.where(zoom == 1, 1, _ZOOM * zoom)
        known = jnp.where(~cramped & flat & gains, changes / discount, known)
        known = jnp.where(cramped & ~failed & ~is_flat(changes), changes * zoom, known)
        cramped = (cramped | (zoom == 1)) & failed & counted & jnp.isfinite(losses)
        return zoom * _ZOOM, known, flat & is_flat(changes), cramped

    nothing = jnp.zeros_like(losses)
    never = nothing > 0
    start = jnp.ones([], losses.dtype), nothing.repeat(popsize, axis=0), counted | never, never
    return jax.lax.while_loop(repeats, probe, start)[1]


def _changes(values: jax.Array, losses: jax.Array) -> jax.Array:
    """How much each probe adds to its example's loss, always finite."""
    finite = jnp.isfinite(values)
    # A pair counts whole or not at all, or the edge of the loss's domain would repel the output.
    whole = finite & jnp.roll(finite, len(values) // 2, axis=0)
    changes = jnp.where(whole & jnp.isfinite(losses), values / 2 - losses / 2, 0)
    # From outside the domain, any finite probe is as large a gain as the batch has seen.
    gain = jnp.abs(changes).max()
    return jnp.where(~jnp.isfinite(losses) & finite, -jnp.where(gain > 0, gain, 1), changes)


def _pulls(changes: jax.Array) -> jax.Array:
    """Turns the gradient of the expected loss into that of the log of the chance of success.

    For the 0-1 loss that makes a rare success count fully, as cross-entropy does. Under a smooth
    loss the chance is about a half for every example, so only the scale changes.
    """
    # One unit for the whole batch, so that a costly example still pulls harder than a cheap one.
    unit = jnp.abs(changes).max()
    changes = changes / jnp.where(unit > 0, unit, 1)
    worst, best = changes.max(axis=0, keepdims=True), changes.min(axis=0, keepdims=True)
    mean = changes.mean(axis=0, keepdims=True)
    success = (worst - mean) / jnp.where(worst > best, worst - best, 1)
    return (changes - worst) / (success + _LEAST_SUCCESS)
