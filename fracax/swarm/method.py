"""What the step asks of a search method, and what it gives it."""

from typing import Any, NamedTuple, Protocol

import jax

from fracax.swarm.random import Seed
from fracax.swarm.ranking import Scored
from fracax.swarm.space import Space


class Feedback(NamedTuple):
    """The outcome of the points that a method proposed last."""

    batch: Scored
    constraints: jax.Array | None  # One row for each constraint, feasible up to 0.
    best: Scored  # Of the whole solve, this batch included.
    improved: jax.Array  # Whether this batch changed `best`.


class Method(Protocol):
    """Holds static sizes only, and is hashable. All that changes is in the `search` pytree."""

    @property
    def batch_size(self) -> int: ...

    @property
    def swarm_size(self) -> int: ...

    def start(self, space: Space, seed: Seed, num_constraints: int) -> tuple[Any, jax.Array]:
        """Returns the search state and the first points, which begin with `space.starts`."""

    def step(
        self, space: Space, seed: Seed, search: Any, feedback: Feedback
    ) -> tuple[Any, jax.Array]:
        """Returns the next search state and the next points, inside the box."""

    def on_orbit(self, search: Any) -> jax.Array:
        """Which of the pending points belong to HMC particles."""

    def candidates(self, search: Any, count: int) -> jax.Array:
        """Points that may be the optimum, the likeliest first, when values are noisy."""
