"""The limit of smoothing at radius zero: central differences, with a step for each output."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.loss.batch import Batch, LossFn
from fracax.solver.numerics import random

# The losses a step before the outputs, at them, and a step after.
Values = Sequence[jax.Array]

_FIRST_STEP = 1 / 16  # Of the radius.
_ZOOM, _MAX_ROUNDS = 8.0, 12
# One-sided slopes this close, relative to their mean, have no kink between them that matters.
_STRAIGHT = 0.04
_TOLERANCE = 0.01


class _Estimate(NamedTuple):
    """A row for each block of columns, and a column for each example."""

    slope: jax.Array
    error: jax.Array  # A bound on that of `slope`, or 0 once it is settled.

    def is_loose(self) -> jax.Array:
        return jnp.any(self.error.sum(axis=1) > _TOLERANCE * jnp.abs(self.slope).sum(axis=1))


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
    count, dtype = len(losses), losses.dtype
    size, blocks = batch.blocks(popsize // 2)
    signs = jnp.sign(random.uniform(seed, "signs", batch.rows.shape, dtype) - 0.5)
    magnitude = _largest(jnp.abs(batch.rows), size)

    def to_columns(values: jax.Array) -> jax.Array:
        return signs * jnp.matmul(values.T, blocks, precision="highest")

    def in_place(step: jax.Array) -> Values:
        values = batch.probe(loss_fn, to_columns(step), np.concatenate([blocks, -blocks]))
        return values[len(blocks) :], losses[None], values[: len(blocks)]

    def alone(others: jax.Array, step: jax.Array) -> Values:
        def losses_at(block: jax.Array, side: jax.Array) -> jax.Array:
            return batch.losses(loss_fn, jnp.where(block[None], batch.rows + side * steps, others))

        steps, sides = to_columns(step), jnp.array([-1, 0, 1], dtype)
        values = jax.lax.map(lambda block: jax.vmap(losses_at, (None, 0))(block, sides), blocks > 0)
        return jnp.unstack(values, axis=1)

    def refine_alone() -> _Estimate:
        others = _on_targets(loss_fn, batch)
        return _refine(functools.partial(alone, others), best, step, magnitude)

    # Unequal steps, so that equal examples do not all round the same way.
    jitter = 1 + random.uniform(seed, "steps", (len(blocks), count), dtype)
    zeros, smallest = jnp.zeros_like(magnitude), -_largest(-radius[None], size)
    step = zeros + _FIRST_STEP / math.sqrt(size) * smallest * jitter
    unknown = jnp.where((batch.counted & jnp.isfinite(losses))[None], jnp.inf, zeros)
    best = _refine(in_place, _Estimate(zeros, unknown), step, magnitude)
    # The rounding of a large column's loss can swamp a small column, until it is on its target.
    can_search = size == 1 and 1 < batch.target_numbers().shape[1] <= popsize // 2
    if len(blocks) > 1 and (can_search or batch.target_rows() is not None):
        return to_columns(jax.lax.cond(best.is_loose(), refine_alone, lambda: best).slope)
    return to_columns(best.slope)


def _refine(
    evaluate: Callable[[jax.Array], Values], best: _Estimate, step: jax.Array, magnitude: jax.Array
) -> _Estimate:
    """Shrinks the steps that span a kink, and grows those that are lost in the loss's rounding.

    A step has passed its best size when it turns back.
    """
    eps = jnp.finfo(step.dtype).eps

    def repeats(carry: tuple) -> jax.Array:
        rounds, best, _, _, turned = carry
        improvable = best._replace(error=jnp.where(turned, 0, best.error))
        return (rounds < _MAX_ROUNDS) & improvable.is_loose()

    def measure(carry: tuple) -> tuple:
        rounds, best, step, grew, turned = carry
        is_least = step <= eps * magnitude
        # A step that outputs of this magnitude can take exactly.
        step = (magnitude + jnp.maximum(step, eps * magnitude)) - magnitude
        before, middle, after = evaluate(step)
        slope = (after - before) / (2 * step)
        bend = jnp.abs((after - middle) - (middle - before)) / (2 * step)
        rounding = eps * (jnp.abs(middle) / step + jnp.abs(slope))
        error = bend + rounding / 2
        # One that breaks the last bound is noise, or from a loss that is no sum over its columns.
        is_better = (error < best.error) & (jnp.abs(slope - best.slope) <= 2 * best.error + error)
        is_settled = jnp.maximum(bend / _STRAIGHT, rounding / _TOLERANCE) <= jnp.abs(slope)
        best = _Estimate(
            jnp.where(is_better, slope, best.slope),
            jnp.where(is_better, jnp.where(is_settled, 0, error), best.error),
        )
        grows = bend <= 2 * rounding
        turned |= ((rounds > 0) & (grows != grew)) | (is_least & ~grows)
        return rounds + 1, best, jnp.where(grows, step * _ZOOM, step / _ZOOM), grows, turned

    never = jnp.zeros_like(step, bool)
    return jax.lax.while_loop(repeats, measure, (0, best, step, never, never))[1]


def _on_targets(loss_fn: LossFn, batch: Batch) -> jax.Array:
    """The targets as rows, or else each output on whichever number in them costs least."""
    targets = batch.target_rows()
    if targets is not None:
        return targets

    def try_out(rows: jax.Array, numbers: jax.Array) -> tuple[jax.Array, None]:
        def moved(column: jax.Array) -> jax.Array:
            return batch.losses(loss_fn, jnp.where(column[None], numbers[:, None], rows))

        values = batch.map(moved, jnp.eye(batch.layout.dims, dtype=bool))
        is_lower = batch.losses(loss_fn, rows)[:, None] > values.T
        return jnp.where(is_lower, numbers[:, None], rows), None

    return jax.lax.scan(try_out, batch.rows, batch.target_numbers().T)[0]


def _largest(rows: jax.Array, size: int) -> jax.Array:
    """In each block of `size` columns, with a row for each block."""
    rows = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % size)), constant_values=-jnp.inf)
    return jax.vmap(lambda row: row.reshape(-1, size).max(axis=1), out_axes=1)(rows)
