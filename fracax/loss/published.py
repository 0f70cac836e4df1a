"""The paper's gradient: a pull towards the best outputs that a swarm finds near the labels."""

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn
from fracax.swarm import random, tally
from fracax.swarm.devices import varying
from fracax.swarm.layout import Layout
from fracax.swarm.method import Feedback
from fracax.swarm.published import LEAPFROG_STEPS, OWN_PULL, STEP_SIZE, SWARM_PULL, Published
from fracax.swarm.ranking import beats, best_of, keep_better, unscored
from fracax.swarm.space import Space

ITERATIONS, ETA = 5, 0.4
ON_LABEL, OFF_LABEL = 1.0, -4.0


def gradient(
    loss_fn: LossFn, batch: Batch, seed: random.Seed, popsize: int, radius: jax.Array | None
) -> jax.Array:
    """`-(c1 r1 + c2 r2) (g - y) / eta` for each example, times the number of examples.

    The last factor undoes the mean, since the paper does not divide by the batch's size.
    """
    method = Published(popsize, LEAPFROG_STEPS, STEP_SIZE)
    space = _about_the_labels(batch, seed, popsize + 1, radius)

    def mean_loss(point: jax.Array) -> jax.Array:
        return batch.mean(batch.losses(loss_fn, point.reshape(batch.rows.shape)))

    def iterate(carry: tuple, unused: None) -> tuple[tuple, jax.Array]:
        seed, search, points, best = carry
        values = batch.map(mean_loss, points.T).astype(float)
        scored, _ = tally.score(points, values, None, None)
        leader = best_of(scored)
        feedback = Feedback(scored, None, keep_better(best, leader), beats(leader, best))
        r1, r2 = search.draws.pulls.reshape(2, -1).mean(axis=1)
        moved = method.step(space, seed, search, feedback)
        return (random.next_seed(seed), *moved, feedback.best), OWN_PULL * r1 + SWARM_PULL * r2

    start = (random.next_seed(seed), *method.start(space, seed, 0), unscored(space.middle, False))
    (*_, best), pulls = jax.lax.scan(iterate, varying(start), length=ITERATIONS)
    slope = pulls[-1] / ETA * (batch.rows - best.point.reshape(batch.rows.shape))
    return slope * batch.counted.sum().astype(slope.dtype)


def fixed_target(batch: Batch) -> jax.Array:
    """Where the swarm starts: the targets themselves, or 1 on the label and -4 elsewhere."""
    rows, labels = batch.target_rows(), batch.targets
    if rows is not None:
        return rows
    shape, *others = batch.layout.shapes
    is_array = isinstance(labels, jax.Array) and not others
    if (
        not is_array
        or not jnp.issubdtype(labels.dtype, jnp.integer)
        or labels.shape[1:] != shape[:-1]
    ):
        raise ValueError(
            "`adapt=False` starts the swarm at the targets, so they must be integer labels for the "
            "outputs' last axis, or shaped like the outputs."
        )
    rows = jnp.where(jax.nn.one_hot(labels, shape[-1], dtype=bool), ON_LABEL, OFF_LABEL)
    return rows.reshape(batch.rows.shape).astype(batch.rows.dtype)


def _about_the_labels(
    batch: Batch, seed: random.Seed, count: int, radius: jax.Array | None
) -> Space:
    """An open space in which one point is the whole batch's outputs."""
    centre = jnp.where(batch.counted[:, None], fixed_target(batch), 0).ravel()
    noise = random.normal(seed, "about the labels", (len(centre), count), centre.dtype)
    starts = centre[:, None] + (noise if radius is None else radius.astype(noise.dtype) * noise)
    wall = jnp.full_like(centre, jnp.finfo(centre.dtype).max)
    return Space(-wall, wall, centre, jnp.zeros_like(centre), None, starts, None, Layout.of(centre))
