"""Standard errors from the Jacobian, by the conventions of SciPy's `curve_fit`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.fit.result import Mark
from fracax.solver.numerics.precision import matmul
from fracax.solver.numerics.statistics import norm, null_projector
from fracax.solver.problem.evaluation import Outputs
from fracax.solver.problem.objective import Form
from fracax.solver.problem.space import Space

# A singular value is zero below this many errors of a Jacobian's column.
_NOISE = 10.0
_AT_WALL = 1e-6  # Of a coordinate's size.
_AT_CONSTRAINT = 1e-4


class Errors(NamedTuple):
    cov: jax.Array
    stderr: jax.Array
    marks: jax.Array
    dof: jax.Array


class Decomposition(NamedTuple):
    """The SVD of the Jacobian with unit columns, in the directions that the equalities leave."""

    lengths: jax.Array
    left: jax.Array
    singular: jax.Array
    right: jax.Array  # A row for each direction.
    is_kept: jax.Array
    is_free: jax.Array
    noise: jax.Array

    @classmethod
    def of(cls, form: Form, outputs: Outputs, moves: jax.Array) -> "Decomposition":
        assert outputs.triangle is not None
        assert outputs.gradients is not None
        jacobian = jnp.where(moves[None], outputs.triangle[:, :-1], 0)
        lengths = jax.vmap(norm, 1)(jacobian)
        lengths = jnp.where(lengths > 0, lengths, 1)
        normals = outputs.gradients.T[1 + form.num_constraints :] / lengths[None]
        free = null_projector(normals, moves)
        # What cannot move gets a unit row, so that only the data's own blind spots are singular.
        stacked = jnp.vstack([matmul(jacobian / lengths[None], free), jnp.eye(len(free)) - free])
        left, singular, right = jnp.linalg.svd(jnp.nan_to_num(stacked), full_matrices=False)
        eps = jnp.finfo(lengths.dtype).eps
        error = eps**0.5 if form.by_differences else eps * form.num_residuals**0.125
        noise = _NOISE * error * singular[0]
        is_free = jnp.diag(free) > 100 * eps
        return cls(lengths, left, singular, matmul(right, free), singular > noise, is_free, noise)

    @property
    def root(self) -> jax.Array:
        """Its square is the covariance of the scaled parameters, for unit noise."""
        return jnp.where(self.is_kept[:, None], self.right / self.singular[:, None], 0)

    def gauss_newton_step(self, outputs: Outputs) -> jax.Array:
        assert outputs.triangle is not None
        rotated = matmul(outputs.triangle[:, -1], self.left[: len(self.lengths)])
        return -matmul(rotated, self.root) / self.lengths


def is_at_wall(space: Space, x: jax.Array) -> jax.Array:
    lower, upper = space.decoded_walls
    margin = _AT_WALL * jnp.minimum(jnp.abs(x), space.decoded_radius(x))
    return (x <= lower + margin) | (x >= upper - margin)


def estimate(
    form: Form, space: Space, x: jax.Array, outputs: Outputs, parts: Decomposition, absolute: bool
) -> Errors:
    """A parameter on a bound still widens the errors of the others, as it does in `curve_fit`."""
    assert outputs.triangle is not None
    dof = form.num_residuals + form.num_equalities - space.continuous.sum(dtype=jnp.int32)
    sigma = jnp.where(dof > 0, jnp.sqrt(outputs.values[0] / dof.astype(float)), jnp.inf)
    scaled = matmul(parts.root.T, parts.root)
    units = jnp.where(absolute, 1, sigma) / parts.lengths
    stderr = jnp.sqrt(jnp.diag(scaled)) * units

    # Even if the lost singular values were as large as they can be, they would dominate.
    unseen = jnp.sum(jnp.where(parts.is_kept[:, None], 0, parts.right / parts.noise) ** 2, axis=0)
    stderr = jnp.where(unseen > jnp.diag(scaled), jnp.inf, stderr)
    lower, upper = space.decoded_walls
    marks = jnp.select(
        [
            ~space.continuous,
            ~(jnp.isfinite(outputs.triangle).all() & jnp.isfinite(outputs.values[0])),
            ~parts.is_free,
            is_at_wall(space, x) | _is_held(form, space, x, outputs),
            ~(stderr < upper - lower),
        ],
        [
            m.value
            for m in (Mark.FIXED, Mark.UNKNOWN, Mark.FIXED, Mark.AT_BOUND, Mark.UNIDENTIFIABLE)
        ],
        Mark.FREE.value,
    ).astype(jnp.int32)
    has_error = (marks == Mark.FREE.value) | (marks == Mark.UNIDENTIFIABLE.value)
    stderr = jnp.where(has_error, jnp.nan_to_num(stderr, nan=jnp.inf, posinf=jnp.inf), jnp.nan)
    units = jnp.where(stderr < jnp.inf, units, jnp.nan)
    cov = jnp.fill_diagonal(scaled * jnp.outer(units, units), stderr**2, inplace=False)
    return Errors(cov, stderr, marks, dof)


def unknown(space: Space) -> Errors:
    marks = jnp.where(space.continuous, Mark.UNKNOWN.value, Mark.FIXED.value).astype(jnp.int32)
    cov = jnp.full((space.dims, space.dims), jnp.nan, float)
    return Errors(cov, cov[0], marks, jnp.int32(0))


def _is_held(form: Form, space: Space, x: jax.Array, outputs: Outputs) -> jax.Array:
    """The parameters that some active inequality depends on."""
    if outputs.constraints is None or outputs.gradients is None:
        return jnp.array(False)
    reaches = jnp.abs(outputs.gradients[:, 1 : 1 + form.num_constraints] * space.size(x)[:, None])
    is_active = outputs.constraints[:, 0] >= -_AT_CONSTRAINT * reaches.sum(axis=0)
    return jnp.any(is_active[None] & (reaches > 0), axis=1)
