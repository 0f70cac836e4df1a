"""The paper's gradient: a pull towards the best outputs that a swarm finds near the labels."""

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.method import Method
from fracax.solver.methods.participant import Context
from fracax.solver.methods.published.participant import (
    LEAPFROG_STEPS,
    OWN_PULL,
    STEP_SIZE,
    SWARM_PULL,
    Published,
)
from fracax.solver.numerics import random
from fracax.solver.numerics.sharding import varying
from fracax.solver.problem.coordinates import Coordinates
from fracax.solver.problem.evaluation import Outputs, score
from fracax.solver.problem.layout import Layout
from fracax.solver.problem.ranking import best_of, keep_better, unscored
from fracax.solver.problem.space import Space

ITERATIONS, ETA = 5, 0.4
ON_LABEL, OFF_LABEL = 1.0, -4.0


def gradient(
    loss_fn: LossFn, batch: Batch, seed: random.Seed, popsize: int, radius: jax.Array | None
) -> jax.Array:
    """`-(c1 r1 + c2 r2) (g - y) / eta` for each example, times the number of examples.

    The last factor undoes the mean, since the paper does not divide by the batch's size.
    """
    space, size = _about_the_labels(batch, seed, popsize + 1, radius), popsize + LEAPFROG_STEPS
    swarm = Published(Method(space.dims, size, popsize, adapt=False, step_size=STEP_SIZE))

    def mean_loss(point: jax.Array) -> jax.Array:
        return batch.mean(batch.losses(loss_fn, point.reshape(batch.rows.shape)))

    zero, nowhere = jnp.int32(0), unscored(space.middle, constrained=False)
    first = Context(space, seed, nowhere, Archive.empty(space.middle), *[zero] * 4)

    def iterate(carry: tuple, unused: None) -> tuple[tuple, jax.Array]:
        seed, state, points, best = carry
        evaluations = score(points, Outputs(batch.map(mean_loss, points.T).astype(float)))
        context = first._replace(seed=seed, best=keep_better(best, best_of(evaluations.scored)))
        r1, r2 = state.draws.pulls.reshape(2, -1).mean(axis=1)
        moved = swarm.propose(swarm.update(state, context, evaluations, zero)[0], context)
        return (random.next_seed(seed), *moved, context.best), OWN_PULL * r1 + SWARM_PULL * r2

    opening = swarm.propose(swarm.init(first), first._replace(is_start=True))
    start = (random.next_seed(seed), *opening, nowhere)
    (*_, best), pulls = jax.lax.scan(iterate, varying(start), length=ITERATIONS)
    slope = pulls[-1] / ETA * (batch.rows - best.point.reshape(batch.rows.shape))
    return slope * batch.counted.sum().astype(slope.dtype)


def fixed_target(batch: Batch) -> jax.Array:
    """Where the swarm starts: the targets themselves, or 1 on the label and -4 elsewhere."""
    rows, labels = batch.target_rows(), batch.class_labels()
    if rows is not None:
        return rows
    if labels is None:
        raise ValueError(
            "`adapt=False` starts the swarm at the targets, so they must be integer labels for the "
            "outputs' last axis, or shaped like the outputs."
        )
    classes = batch.layout.shapes[0][-1]
    rows = jnp.where(jax.nn.one_hot(labels, classes, dtype=bool), ON_LABEL, OFF_LABEL)
    return rows.reshape(batch.rows.shape).astype(batch.rows.dtype)


def _about_the_labels(
    batch: Batch, seed: random.Seed, count: int, radius: jax.Array | None
) -> Space:
    """An open space in which one point is the whole batch's outputs."""
    centre = jnp.where(batch.counted[:, None], fixed_target(batch), 0).ravel()
    noise = random.normal(seed, "about the labels", (len(centre), count), centre.dtype)
    starts = centre[:, None] + (noise if radius is None else radius.astype(noise.dtype) * noise)
    wall = jnp.full_like(centre, jnp.inf)
    return Space(
        -wall,
        wall,
        centre,
        jnp.zeros_like(centre),
        None,
        starts,
        Coordinates(None, Layout.of(centre)),
    )
