"""One point with its value and its gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space


class Probe(NamedTuple):
    point: jax.Array
    value: jax.Array  # Infinite where the point is infeasible or its gradient is not finite.
    gradient: jax.Array

    @classmethod
    def of(cls, evaluations: Evaluations, space: Space) -> "Probe":
        assert evaluations.gradients is not None
        gradient, scored = evaluations.gradients[:, 0] * space.radius, evaluations.scored
        usable = jnp.isfinite(gradient).all() & (evaluations.max_violation[0] == 0)
        value = jnp.where(usable, scored.value[0], jnp.inf)
        return cls(scored.point[:, 0], value, jnp.where(usable, gradient, 0))
