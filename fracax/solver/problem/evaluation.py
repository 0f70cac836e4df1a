"""All that is known about a batch of evaluated points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.problem.ranking import Scored


class Outputs(NamedTuple):
    """What the user's functions returned, with a column for each point."""

    values: jax.Array
    constraints: jax.Array | None = None
    equalities: jax.Array | None = None
    gradients: jax.Array | None = None  # For a lone point: a column for each of those rows.
    triangle: jax.Array | None = None  # For a lone point of a fit: see `residuals.reduce`.


class Evaluations(NamedTuple):
    """The same, made comparable."""

    scored: Scored
    inequalities: jax.Array | None  # A row for each, feasible up to 0.
    max_violation: jax.Array  # Of each point, in the user's units.
    gradients: jax.Array | None
    triangle: jax.Array | None


def as_inequalities(outputs: Outputs, tolerance: jax.Array) -> jax.Array | None:
    """Joins both kinds of constraint; each equality becomes the two walls of its band."""
    rows = [] if outputs.constraints is None else [outputs.constraints]
    if outputs.equalities is not None:
        rows += [outputs.equalities - tolerance, -outputs.equalities - tolerance]
    return jnp.concatenate(rows) if rows else None


def score(
    points: jax.Array,
    outputs: Outputs,
    inequalities: jax.Array | None = None,
    scales: jax.Array | None = None,
) -> Evaluations:
    """A point's violation is the sum over the inequalities, each in units of its scale."""
    values = jnp.where(jnp.isnan(outputs.values), jnp.inf, outputs.values)
    derivatives = outputs.gradients, outputs.triangle
    if inequalities is None or scales is None:
        scored = Scored(points, values, None)
        return Evaluations(scored, None, jnp.zeros_like(values), *derivatives)
    excess = jnp.where(jnp.isnan(inequalities), jnp.inf, jnp.maximum(inequalities, 0))
    largest = excess.max(axis=0)
    violation = jnp.maximum(jnp.sum(excess / scales[:, None], axis=0), jnp.finfo(values.dtype).tiny)
    # A feasible point with no value is of no use, so it must not beat those that have one.
    violation = jnp.where(largest > 0, violation, jnp.where(values < jnp.inf, 0, jnp.inf))
    return Evaluations(Scored(points, values, violation), inequalities, largest, *derivatives)
