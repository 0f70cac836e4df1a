"""From the numbers that participants move to the `x` that the user sees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fracax.solver.problem.layout import Layout


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates:
    """Points stay in the user's units, which keeps a float's full precision near zero.

    Attributes:
        integer: The coordinates that are rounded for evaluation. Moves keep their fractions.
    """

    integer: jax.Array | None
    layout: Layout = dataclasses.field(metadata={"static": True})

    def decode(self, rows: jax.Array) -> jax.Array:
        """For points along the last axis."""
        if self.integer is None:
            return rows
        whole = jnp.where(jnp.abs(rows) <= 0.5, 0, jnp.round(rows))  # Never -0.
        return jnp.where(jnp.broadcast_to(self.integer, rows.shape), whole, rows)

    def present(self, rows: jax.Array) -> Any:
        """Decodes, into the user's pytree."""
        return self.layout.unflatten(self.decode(rows))
