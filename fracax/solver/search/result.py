"""What a solve returns."""

import collections
import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from fracax.solver.numerics.trees import is_traced
from fracax.solver.search.status import describe


class History(NamedTuple):
    """Snapshots of the search along the first axis. Those never reached have `nfev == 0`.

    Attributes:
        nfev: Evaluations spent, of the objective and its gradient.
        fun: The best value so far; NaN until a point is feasible.
        x: The best point so far.
        points: The batch evaluated last, along the second axis.
        on_orbit: Which of those points belong to HMC particles rather than the swarm.
    """

    nfev: jax.Array
    fun: jax.Array
    x: Any
    points: Any
    on_orbit: jax.Array


class Optima(NamedTuple):
    """Distinct optima along the first axis, the best first. That one is the result itself.

    Attributes:
        x: The points. NaN for those that were asked for but not found.
        fun: Their values; infinite for those.
        hits: How many independent runs ended at each.
    """

    x: Any
    fun: jax.Array
    hits: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A pytree of arrays; under `vmap` each gains a leading axis.

    Attributes:
        x: The best point, with the structure of `x0` or the bounds.
        fun: The objective at `x`. If it is stochastic, a mean of fresh evaluations.
        success: Whether the target was met or, with no target, the search converged at `x`. No
            search can promise that a better basin does not exist.
        status: A `Status` code for why it stopped; `message` puts it into words.
        nfev: Points evaluated.
        njev: Gradients evaluated. `nfev + njev` never exceeds `max_evals`.
        nit: Iterations, of one batch each.
        violation: The most by which `x` breaks a constraint; 0 if it is feasible.
        hits: How many independent runs ended at `x`. With one, a better basin may well exist.
        optima: `Optima`, if some were asked for.
        history: A `History`, if one was asked for.
    """

    x: Any
    fun: jax.Array
    success: jax.Array
    status: jax.Array
    nfev: jax.Array
    njev: jax.Array
    nit: jax.Array
    violation: jax.Array
    hits: jax.Array
    optima: Optima | None = dataclasses.field(repr=False)
    history: History | None = dataclasses.field(repr=False)
    _convergence: jax.Array = dataclasses.field(repr=False)

    @property
    def message(self) -> str:
        """The status in words. For a batch of problems, a line for each status with its count."""
        fields = (
            np.ravel(field).tolist() for field in (self.status, self._convergence, self.success)
        )
        counts = collections.Counter(describe(*row) for row in sorted(zip(*fields, strict=True)))
        if np.ndim(self.status) == 0:
            return next(iter(counts))
        return "\n".join(f"{count} of {counts.total()}: {text}" for text, count in counts.items())

    def __repr__(self) -> str:
        rows = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.repr
        }
        if isinstance(self.status, int):
            rows = {"message": self.message, **rows}
        elif isinstance(self.status, jax.Array | np.ndarray | np.generic) and not is_traced(self):
            rows = {"message": self.message, **jax.tree.map(np.asarray, rows)}
        with np.printoptions(threshold=20, edgeitems=3):
            lines = [f"{name:>9}: {value!s}" for name, value in rows.items()]
        return "\n".join(line.replace("\n", "\n" + " " * 11) for line in lines)
