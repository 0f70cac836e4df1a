"""What the scheduler asks of a participant, and what it shows it."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
from jax.typing import ArrayLike

from fracax.solver.methods.archive import Archive
from fracax.solver.methods.method import Method
from fracax.solver.numerics import batching
from fracax.solver.numerics.random import Seed
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored
from fracax.solver.problem.space import Space


class Context(NamedTuple):
    """What the participants share."""

    space: Space
    seed: Seed  # New at every step.
    best: Scored  # Of the whole search, the latest evaluations included.
    archive: Archive
    nit: jax.Array
    nfev: jax.Array
    njev: jax.Array
    max_evals: jax.Array
    noise: Any = None  # For `propose`: a batch's worth of standard normal numbers, flat.
    is_wanted: Any = True  # Under `vmap`, false for a problem that only keeps others company.
    is_start: bool = False  # Nothing has been evaluated yet.


@dataclasses.dataclass(frozen=True)
class Participant(abc.ABC):
    """A way of proposing points. It holds only sizes: all that changes is in its state, a pytree.

    `since_improvement` counts its evaluations since one of them was the best of the search.
    """

    method: Method

    # A checkpoint stores the state under this name and revision. Raise it when the state changes.
    name: ClassVar[str]
    revision: ClassVar[int] = 1
    # It proposes single points and gets their gradients, where others propose whole batches.
    uses_gradients: ClassVar[bool] = False
    # It confines its own points, which can be faster.
    stays_inside: ClassVar[bool] = False

    @abc.abstractmethod
    def applies(self) -> bool:
        """Whether it takes part. If not, it is never traced."""

    def opens(self, space: Space) -> bool:
        """Whether it can propose the first batch. The last in the roster that can, does."""
        return False

    @abc.abstractmethod
    def init(self, context: Context) -> Any:
        """Its state before any evaluation."""

    def claim(self, state: Any, context: Context, since_improvement: jax.Array) -> ArrayLike:
        """Turns are shared in proportion to claims. An infinite one takes the next turn."""
        return 1.0

    @abc.abstractmethod
    def propose(self, state: Any, context: Context) -> tuple[Any, jax.Array]:
        """Returns its state and the points, which are then stopped at the walls."""

    @abc.abstractmethod
    def update(
        self, state: Any, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[Any, Archive]:
        """Learns from the points that it proposed, and tells the archive if it has converged."""

    def undo_unless(self, is_wanted: jax.Array, new: Any, old: Any) -> Any:
        """Under `vmap`, takes a move back for the problems whose turn it was not."""
        return batching.undo_unless(is_wanted, new, old)

    def candidates(self, state: Any) -> list[jax.Array]:
        """Points that may be the optimum when values are noisy, the likeliest first."""
        return []

    def on_orbit(self) -> ArrayLike:
        """Which points of its batches belong to HMC particles."""
        return False
