"""What a search has spent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Counters(NamedTuple):
    nfev: jax.Array
    njev: jax.Array
    nit: jax.Array
    last_improvement: jax.Array  # What had been spent when the best point last changed.

    @classmethod
    def zero(cls) -> "Counters":
        return cls(*[jnp.int32(0)] * len(cls._fields))

    @property
    def spent(self) -> jax.Array:
        return self.nfev + self.njev

    def add(self, running: jax.Array, points: int) -> "Counters":
        step = running.astype(jnp.int32)
        return self._replace(nfev=self.nfev + step * points, nit=self.nit + step)

    def add_gradient(self, running: jax.Array, cost: tuple[int, int]) -> "Counters":
        """Only a whole batch is an iteration."""
        step = running.astype(jnp.int32)
        return self._replace(nfev=self.nfev + step * cost[0], njev=self.njev + step * cost[1])
