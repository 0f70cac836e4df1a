"""From the numbers that participants move to the `x` that the user sees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fracax.solver.problem.layout import Layout
from fracax.solver.problem.logarithms import Logarithms, encode, slope


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates:
    """Linear ones stay in the user's units, which keeps a float's full precision near zero.

    Attributes:
        integer: The coordinates that are rounded for evaluation. Moves keep their fractions.
        categorical: Those of them that have no order. They are drawn, and never moved.
    """

    integer: jax.Array | None
    layout: Layout = dataclasses.field(metadata={"static": True})
    categorical: jax.Array | None = None
    logarithms: Logarithms | None = None

    def decode(self, rows: jax.Array) -> jax.Array:
        """For points along the last axis."""
        if self.logarithms is not None:
            rows = self.logarithms.decode(rows)
        if self.integer is None:
            return rows
        whole = jnp.where(jnp.abs(rows) <= 0.5, 0, jnp.round(rows))  # Never -0.
        return jnp.where(jnp.broadcast_to(self.integer, rows.shape), whole, rows)

    def snap(self, rows: jax.Array) -> jax.Array:
        """Moves points to where their whole coordinates are evaluated."""
        if self.integer is None:
            return rows
        whole = self.decode(rows)
        whole = whole if self.logarithms is None else encode(self.logarithms.knee, whole)
        return jnp.where(jnp.broadcast_to(self.integer, rows.shape), whole, rows)

    def pull_back(self, decoded: jax.Array, gradients: jax.Array) -> jax.Array:
        """Gradients in a decoded point, as columns, become those in the point that moves."""
        if self.logarithms is not None:
            gradients *= slope(self.logarithms.knee, decoded)[:, None]
        return gradients if self.integer is None else jnp.where(self.integer[:, None], 0, gradients)

    def present(self, rows: jax.Array) -> Any:
        """Decodes, into the user's pytree."""
        return self.layout.unflatten(self.decode(rows))
