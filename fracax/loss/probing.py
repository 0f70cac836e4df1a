"""The default gradient: mirrored pairs on orbits about each output, weighted by their losses."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn
from fracax.solver.numerics import random
from fracax.solver.numerics.random import mirror

_RADIUS = 0.5  # In logits, or in standard deviations of the errors.
_ZOOM, _MAX_ZOOM = 4.0, 4.0**8
_MOST_FAILURES = 0.1
_LEAST_SUCCESS = 0.02


def gradient(
    loss_fn: LossFn,
    batch: Batch,
    losses: jax.Array,
    seed: random.Seed,
    popsize: int,
    radius: jax.Array | None,
) -> jax.Array:
    """Each example's gradient, in units that depend on neither the loss's scale nor its offset."""
    dtype = batch.rows.dtype
    # Normal, because only a round cloud gives the gradient of one smoothed loss. The examples share
    # the directions and differ by signs, which leaves few numbers to draw and one matrix product.
    directions = mirror(random.normal(seed, "orbits", (batch.layout.dims, popsize), dtype)).T
    signs = jnp.sign(random.uniform(seed, "signs", batch.rows.shape, dtype) - 0.5)
    reach = signs * (_choose_radius(batch) if radius is None else radius.astype(dtype))

    def evaluate(widths: jax.Array) -> jax.Array:
        steps = widths.T * reach
        return batch.map(
            lambda way: batch.losses(loss_fn, batch.rows + steps * way[None]), directions
        )

    changes = _probe(evaluate, losses[None], batch.counted[None], popsize)
    return signs * jnp.matmul(_pulls(changes).T, directions, precision="highest") / popsize


def _probe(
    evaluate: Callable[[jax.Array], jax.Array], losses: jax.Array, counted: jax.Array, popsize: int
) -> jax.Array:
    """The changes of loss, a column for each example. Those that learn nothing are probed again.

    An example on a plateau looks further once, or a class that starts far behind is never learned.
    It goes on only while the whole batch is flat. One that is cramped by the edge of the loss's
    domain looks closer, until its probes fit.
    """

    def is_flat(changes: jax.Array) -> jax.Array:
        return jnp.all(changes == 0, axis=0, keepdims=True) & counted

    def repeats(carry: tuple) -> jax.Array:
        zoom, known, cramped = carry
        may_widen = (zoom <= _ZOOM) | jnp.all(known == 0)
        return (zoom <= _MAX_ZOOM) & (cramped.any() | (is_flat(known).any() & may_widen))

    def probe(carry: tuple) -> tuple:
        zoom, known, cramped = carry
        values = evaluate(jnp.where(cramped, 1 / zoom, zoom))
        changes = jnp.where(counted, _changes(values, losses), 0)
        failed = jnp.mean(~jnp.isfinite(values), axis=0, keepdims=True) > _MOST_FAILURES
        # Further out, a gain counts for less, and an example with nothing to gain is left alone.
        gains = (zoom == 1) | (changes.min(axis=0, keepdims=True) < 0)
        known = jnp.where(~cramped & is_flat(known) & gains, changes / zoom**2, known)
        known = jnp.where(cramped & ~failed & ~is_flat(changes), changes * zoom, known)
        cramped = (cramped | (zoom == 1)) & failed & counted & jnp.isfinite(losses)
        return zoom * _ZOOM, known, cramped

    nothing = jnp.zeros_like(losses)
    start = jnp.ones([], losses.dtype), nothing.repeat(popsize, axis=0), nothing > 0
    return jax.lax.while_loop(repeats, probe, start)[1]


def _choose_radius(batch: Batch) -> jax.Array:
    """Targets that are shaped like the outputs show their scale. Other outputs are logits."""
    targets = batch.target_rows()
    if targets is None:
        return jnp.asarray(_RADIUS, batch.rows.dtype)

    def size(columns: jax.Array) -> jax.Array:
        return jnp.sqrt(jax.vmap(batch.mean)(columns**2).mean())

    def spread(columns: jax.Array) -> jax.Array:
        return size(columns - jax.vmap(batch.mean)(columns)[:, None])

    # An example that is not finite must not spoil the others' radius.
    errors = batch.rows - targets
    errors, targets = (jnp.where(jnp.isfinite(errors), x, 0).T for x in (errors, targets))
    scale = jnp.minimum(spread(errors), spread(targets))
    # One example, or equal targets, have no spread but that of rounding.
    usable = scale > 4 * jnp.finfo(scale.dtype).eps * size(targets)
    return _RADIUS * jnp.where(usable, scale, jnp.maximum(size(errors), 1))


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
