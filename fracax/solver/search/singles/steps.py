"""The compiled parts of a search by single points."""

import dataclasses

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.surrogate import process, proposals
from fracax.solver.numerics import random
from fracax.solver.problem.evaluation import Outputs, as_inequalities, score
from fracax.solver.problem.space import Space
from fracax.solver.search import step, stopping
from fracax.solver.search.state import Search, start_from_seed

_HANDOVER_SCALE = 0.15  # In radii.


def _as_rows(space: Space, columns: jax.Array) -> jax.Array:
    """The points as participants see them, and as the user does."""
    return jnp.stack([columns.T, space.coordinates.decode(columns.T)], axis=1)


def _outputs(search: Search, rows: jax.Array) -> Outputs:
    method = search.setup.method
    values, *others = jnp.split(rows.T, [1, 1 + method.num_constraints])
    return Outputs(values[0], *(part if len(part) else None for part in others))


@jax.jit
def pending(search: Search) -> jax.Array:
    return _as_rows(search.setup.space, search.pending)


@jax.jit
def starts(space: Space) -> jax.Array:
    assert space.starts is not None
    return _as_rows(space, space.confine(space.starts))


@jax.jit
def advance(search: Search, outputs: jax.Array) -> tuple[tuple, jax.Array]:
    """Returns the search but for its setup, and the next batch."""
    search = step.advance(search, _outputs(search, outputs))
    return search[1:], pending(search)


@jax.jit
def absorb(search: Search, points: jax.Array, rows: jax.Array) -> Search:
    """Points outside any batch can still become the best."""
    outputs = _outputs(search, rows)
    inequalities = as_inequalities(outputs, search.setup.equality_tol)
    evaluations = score(points.T, outputs, inequalities, search.constraint_scales)
    return search._replace(incumbent=search.incumbent.challenge(evaluations, jnp.array(True))[0])


@jax.jit
def stop(search: Search, has_stalled: jax.Array, is_exhausted: jax.Array) -> Search:
    status, _ = stopping.reason(search, has_stalled | is_exhausted)
    archive = search.archive.confirm(is_exhausted, search.incumbent.best)
    return search._replace(status=status, archive=archive)


@jax.jit
def suggest(
    space: Space, table: proposals.Table, fit: process.Fit, seed: random.Seed
) -> tuple[jax.Array, process.Fit, random.Seed]:
    columns, fit = proposals.propose(space, table, fit, seed)
    return _as_rows(space, columns), fit, random.next_seed(seed)


@jax.jit
def hand_over(search: Search, table: proposals.Table) -> Search:
    """The other participants begin around the best point, and a race has the next best."""
    space, best, archive = search.setup.space, search.incumbent.best, search.archive
    nearby = dataclasses.replace(
        space, starts=best.point[:, None], scale=_HANDOVER_SCALE * space.radius
    )
    fresh = start_from_seed(dataclasses.replace(search.setup, space=nearby), search.seed)
    if search.race is not None:
        count = len(archive.optima.value)
        optima = archive.optima._replace(point=jnp.asarray(table.points)[:, 1 : 1 + count])
        archive = archive._replace(optima=optima)
    return search._replace(seats=fresh.seats, points=fresh.points, archive=archive)
