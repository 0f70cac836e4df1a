"""The default gradient: mirrored probes, no further from the outputs than the loss requires."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.loss import differences, margins, scales, smoothing
from fracax.loss.batch import Batch, LossFn
from fracax.solver.numerics import random

# Points on a line through each output, in units of the radius over `_FINEST`.
_FINEST = 64
_LINE = np.array([-4096, -128, -32, -8, -1, 0, 1, 8, 32, 128, 4096])
# Beyond this, probes that move all the pixels or tokens of an example do worse than sparse ones.
_MANY_OUTPUTS = 128


class Plan(NamedTuple):
    popsize: int
    rounds: int | None  # Of smoothing. Given, they leave no room to test the loss's shape.
    has_parts: bool  # Whether the examples are themselves parts: of a metric, an image or a text.
    tested: int | None  # The examples that stand for all in the test of the loss's shape.


def gradient(
    loss_fn: LossFn,
    batch: Batch,
    losses: jax.Array,
    seed: random.Seed,
    plan: Plan,
    given: jax.Array | None,
) -> jax.Array:
    """Each example's gradient, in units that depend on neither the loss's scale nor its offset.

    Smoothing moves the minimizer, so it is kept for losses whose local slope would mislead.
    """
    radius = scales.radius(batch) if given is None else given
    arguments = loss_fn, batch, losses, seed, plan.popsize

    def all_round() -> jax.Array:
        return smoothing.gradient(*arguments, radius, plan.rounds or smoothing.MAX_ROUNDS)

    def smoothed() -> jax.Array:
        is_crowded = plan.has_parts or batch.layout.dims > _MANY_OUTPUTS
        parts = margins.find(batch) if is_crowded and plan.popsize >= margins.PROBES else None
        if parts is None:
            return all_round()
        near = scales.margin(batch) if given is None else given.astype(losses.dtype)
        return jax.lax.cond(
            margins.apply_to(loss_fn, batch, losses, parts),
            lambda: margins.gradient(*arguments, near, parts),
            all_round,
        )

    def local() -> jax.Array:
        slopes = differences.gradient(*arguments, radius)
        return slopes / scales.slope(loss_fn, batch, losses, slopes, radius)[:, None]

    if given is not None or plan.rounds:
        return smoothed()
    sample, tested = jax.tree.map(lambda x: x[: plan.tested] if plan.tested else x, (batch, losses))
    is_rough = _is_rough(loss_fn, sample, tested, seed, radius)
    return jax.lax.cond(is_rough | _is_outside_domain(batch, losses), smoothed, local)


def _is_rough(
    loss_fn: LossFn, batch: Batch, losses: jax.Array, seed: random.Seed, radius: jax.Array
) -> jax.Array:
    """Whether the loss is flat, or has steps or wells, on a random line through each output.

    The slopes of a convex loss rise along any line, so none stands out from both its neighbours.
    """
    dtype, eps = losses.dtype, jnp.finfo(losses.dtype).eps
    noise = random.uniform(seed, "line", batch.rows.shape, dtype) - 0.5
    resolution = eps * jnp.abs(batch.rows)
    steps = jnp.maximum(radius[None] / _FINEST, 64 * resolution) * (noise + jnp.sign(noise) / 2)
    line, middle = _LINE.astype(dtype)[:, None], len(_LINE) // 2
    values = batch.probe(loss_fn, steps, np.delete(line, middle, axis=0))
    values = jnp.concatenate([values[:middle], losses[None], values[middle:]])
    widths = np.diff(line, axis=0)
    slopes = (values[1:] - values[:-1]) / widths

    # The losses are rounded, and so are the probes and whatever `loss_fn` computes from them.
    steepest = jnp.where(jnp.isfinite(slopes), jnp.abs(slopes), 0).max(axis=0)
    blur = steepest * jnp.max(resolution / jnp.abs(steps), axis=1)
    rounding = 4 * (eps * jnp.maximum(jnp.abs(values[1:]), jnp.abs(values[:-1])) + blur[None])
    margin = jnp.abs(slopes) / 5 + rounding / widths
    low, high = slopes - margin, slopes + margin
    peaks = low[1:-1] > jnp.maximum(high[:-2], high[2:])
    troughs = high[1:-1] < jnp.minimum(low[:-2], low[2:])
    # The compiler may round the loss at the output in another way than at the probes.
    before, after = values[middle - 1], values[middle + 1]
    is_level = (before == after) & (jnp.abs(after - losses) <= 4 * eps * jnp.abs(losses))
    is_sloped = jnp.any(jnp.abs(slopes[middle - 1 : middle + 1]) > 0, axis=0) & ~is_level
    return jnp.any((peaks | troughs) & batch.counted[None]) | ~jnp.any(is_sloped & batch.counted)


def _is_outside_domain(batch: Batch, losses: jax.Array) -> jax.Array:
    """Whether an example has no finite loss, though moving its output might give it one."""
    is_sound = jnp.isfinite(batch.rows).all(axis=1) & ~jnp.isnan(batch.target_numbers()).any(axis=1)
    return jnp.any(batch.counted & is_sound & ~jnp.isfinite(losses))
