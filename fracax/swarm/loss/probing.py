"""The default gradient: mirrored pairs on orbits about each output, weighted by their losses."""

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.adaptive.orbits import mirror
from fracax.swarm.loss.batch import Batch, LossFn

_RADIUS = 0.5  # In logits, or in standard deviations of the errors.
_WIDENING, _WIDEST = 4.0, 4.0**8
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
    ways, losses = directions[:, None], losses[None]

    def is_flat(changes: jax.Array) -> jax.Array:
        return jnp.all(changes == 0, axis=0, keepdims=True) & batch.counted[None]

    def probe(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        width, known = carry
        values = batch.map(
            lambda way: batch.losses(loss_fn, batch.rows + width * reach * way), ways
        )
        changes = jnp.where(batch.counted[None], _changes(values, losses), 0)
        # Further out, a gain counts for less, and an example with nothing to gain is left alone.
        matters = (width == 1) | (changes.min(axis=0, keepdims=True) < 0)
        return width * _WIDENING, jnp.where(is_flat(known) & matters, changes / width**2, known)

    def widens(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Once for any example on a plateau, or a class that starts far behind is never learned.

        Further only while the whole batch is, since a zero gradient would never leave.
        """
        width, known = carry
        widest = jnp.where(jnp.all(known == 0), _WIDEST, _WIDENING)
        return is_flat(known).any() & (width <= widest)

    start = jnp.ones([], dtype), jnp.zeros_like(losses).repeat(popsize, axis=0)
    _, changes = jax.lax.while_loop(widens, probe, start)
    return signs * jnp.matmul(_pulls(changes).T, directions, precision="highest") / popsize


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
    success = (worst - changes.mean(axis=0, keepdims=True)) / jnp.where(
        worst > best, worst - best, 1
    )
    return (changes - worst) / (success + _LEAST_SUCCESS)
