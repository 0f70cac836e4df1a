"""Mirrored probes of one pixel or token at a time, on the line that leads to its label.

Probes that move them all drown each one's effect in the others', and seldom reach the label.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn
from fracax.solver.numerics import random

PROBES = 4  # For each part: a pair near the output, and a pair beyond all outputs.
_BINS = 8  # Of margins, each as wide as the near step.
_PRIOR = 0.01  # The weight of a scale of 1, against that of a probe of the strongest pull.


class Parts(NamedTuple):
    """An axis of examples, then one of the parts that have a label each."""

    ways: jax.Array  # Towards the label, with a last axis of the part's outputs.
    margins: jax.Array  # How far along that way the output is.
    is_foreground: jax.Array
    is_sound: jax.Array  # One boolean: whether the targets hold what their shape suggests.


def find(batch: Batch) -> Parts | None:
    """If the targets are shaped like a mask of the outputs, or like labels for their last axis."""
    masks, labels = batch.target_rows(), batch.class_labels()
    if masks is not None:
        padding = ~batch.counted
        is_binary = jnp.all(jnp.all((masks == 0) | (masks == 1), axis=1) | padding)
        is_one_hot = jnp.all((masks.sum(axis=1) == 1) | padding) & (batch.layout.dims > 1)
        signs = 2 * masks - 1
        return Parts(signs[..., None], signs * batch.rows, masks > 0, is_binary & ~is_one_hot)
    if labels is None:
        return None
    labels = labels.reshape(len(labels), -1)
    logits = batch.rows.reshape(*labels.shape, -1)
    one_hot = functools.partial(jax.nn.one_hot, num_classes=logits.shape[2], dtype=logits.dtype)
    label = one_hot(labels)
    rival = one_hot(jnp.where(label > 0, -jnp.inf, logits).argmax(axis=2))
    is_class = label.sum(axis=2) > 0
    ways = jnp.where(is_class[..., None], label - rival, 0)
    margins = jnp.where(ways == 0, 0, ways * logits).sum(axis=2)
    # One number out of range, such as -100, marks padding. Several mean that these are no labels.
    is_stray, limits = ~is_class & batch.counted[:, None], jnp.iinfo(labels.dtype)
    lowest = labels.min(where=is_stray, initial=limits.max)
    is_sound = is_class.any() & jnp.all(~is_stray | (labels == lowest))
    return Parts(ways / 2, margins, labels > 0, is_sound)


def apply_to(loss_fn: LossFn, batch: Batch, losses: jax.Array, parts: Parts) -> jax.Array:
    """Whether the targets are labels to this loss: no example does worse by answering them."""
    answers = batch.rows + _far(batch) * parts.ways.reshape(batch.rows.shape)
    changes = batch.only(parts.is_sound).losses(loss_fn, answers) - losses
    changes = jnp.where(batch.counted & ~jnp.isnan(changes), changes, 0)
    # The compiler may round the same loss in two ways.
    rounding = 4 * jnp.finfo(losses.dtype).eps * jnp.abs(losses) + jnp.abs(changes).max() / 1000
    return parts.is_sound & ~jnp.any((changes > rounding) | (changes == jnp.inf))


def gradient(
    loss_fn: LossFn,
    batch: Batch,
    losses: jax.Array,
    seed: random.Seed,
    popsize: int,
    near: jax.Array,
    parts: Parts,
) -> jax.Array:
    """A part is pulled by what it stands to gain: its loss nearby, less the least on its line."""
    (count, total), dtype = parts.margins.shape, losses.dtype
    drawn = min(total, popsize // PROBES)
    start = random.below(random.uniform(seed, "parts", (count,), dtype), total)
    places = (start[None] + jnp.arange(drawn)[:, None] * total // drawn) % total
    is_drawn = jax.nn.one_hot(places, total, dtype=bool)
    steps = jnp.stack([near, -near, _far(batch) + near, -_far(batch) - near])

    def probe(is_part: jax.Array) -> jax.Array:
        way = jnp.where(is_part[..., None], parts.ways, 0).reshape(batch.rows.shape)
        return jax.vmap(lambda step: batch.losses(loss_fn, batch.rows + step * way))(steps)

    changes = (batch.map(probe, is_drawn, PROBES) / 2 - losses[None, None] / 2).swapaxes(0, 1)
    changes = jnp.where(jnp.isfinite(changes) & batch.counted[None, None], changes, 0)
    up, down, far_up, far_down = changes
    nearby = jnp.minimum(up, down)
    further = jnp.maximum(nearby - far_up, 0) - jnp.maximum(nearby - far_down, 0)
    unit = jnp.abs(changes).max()
    pulls = ((down - up) / 2 + further) / jnp.where(unit > 0, unit, 1)
    pulls = jnp.where(is_drawn, pulls[..., None], 0).sum(axis=0)
    if drawn < total:
        is_known = is_drawn.any(axis=0) & batch.counted[:, None]
        expected = _from_similar_parts(pulls, is_known, parts, near)
        # Correcting by the probed parts' surprises keeps the mean right if parts are not alike.
        pulls = expected + jnp.where(is_known, pulls - expected, 0) * (total / drawn)
    return -(pulls[..., None] * parts.ways).reshape(batch.rows.shape) / total


def _far(batch: Batch) -> jax.Array:
    """A step that takes an output past all the others."""
    sizes = jnp.where(batch.counted[:, None] & jnp.isfinite(batch.rows), jnp.abs(batch.rows), 0)
    return 4 * (sizes.max() + 1)


def _from_similar_parts(
    pulls: jax.Array, is_known: jax.Array, parts: Parts, near: jax.Array
) -> jax.Array:
    """The batch's mean pull at each margin, scaled to fit each example's foreground and rest."""
    bins = jnp.clip(jnp.floor(parts.margins / near) + _BINS // 2, 0, _BINS - 1)
    cells = jnp.where(parts.is_foreground, _BINS, 0) + bins.astype(int)
    members = jax.nn.one_hot(cells, 2 * _BINS, dtype=bool)
    known = members & is_known[..., None]
    totals = jnp.where(known, pulls[..., None], 0).sum(axis=(0, 1))
    means = totals / jnp.maximum(known.sum(axis=(0, 1), dtype=pulls.dtype), 1)
    usual = jnp.where(members, means[None, None], 0).sum(axis=2)
    prior = _PRIOR * jnp.max(means**2) + jnp.finfo(means.dtype).tiny

    def fitted(side: jax.Array) -> jax.Array:
        seen = jnp.where(side & is_known, usual, 0)
        # Without a part's own probe, which would hide some of its surprise.
        fit, size = (x.sum(axis=1, keepdims=True) - x for x in (seen * pulls, seen**2))
        return (fit + prior) / (size + prior)

    side = parts.is_foreground
    return usual * jnp.where(side, fitted(side), fitted(~side))
