"""What a solve returns."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np


class Status(enum.IntEnum):
    """Why a solve stopped. `result.status` is an integer array that compares equal to these."""

    RUNNING = 0
    TARGET_REACHED = 1
    BUDGET_SPENT = 2
    STALLED = 3
    NO_FINITE_VALUE = 4
    INFEASIBLE = 5
    INVALID_INPUT = 6


_MESSAGES = {
    Status.RUNNING: "The search has not stopped yet.",
    Status.TARGET_REACHED: "The target was reached.",
    Status.BUDGET_SPENT: "The budget was spent. Raise `max_evals` to search longer.",
    Status.STALLED: "Nothing better was found in `stall_evals` evaluations.",
    Status.NO_FINITE_VALUE: (
        "The objective was NaN or +inf everywhere. Check it, or give an `x0` where it is finite."
    ),
    Status.INFEASIBLE: (
        "No point met the constraints; `x` violates them least. Check that they can be met, give a "
        "feasible `x0`, or raise `max_evals`."
    ),
    Status.INVALID_INPUT: (
        "A traced bound, start or limit was invalid. Call outside `jit` and `vmap` to see which."
    ),
}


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A pytree of arrays; under `vmap` each gains a leading axis.

    Attributes:
        x: The best point, with the structure of `x0` or the bounds.
        fun: The objective at `x`. If it is stochastic, a mean of fresh evaluations.
        success: Whether the search ended with a feasible `x` whose value is not NaN or +inf, and
            met the target if there was one.
        status: A `Status` code; `message` puts it into words.
        nfev: Points evaluated.
        njev: Gradients evaluated. `nfev + njev` never exceeds `max_evals`.
        nit: Iterations, of one batch each.
        violation: The most by which `x` breaks a constraint; 0 if it is feasible.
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
    history: History | None

    @property
    def message(self) -> str:
        """The status in words. For a batch of problems, a line for each status with its count."""
        codes, counts = np.unique(self.status, return_counts=True)
        if np.ndim(self.status) == 0:
            return _MESSAGES[Status(codes[0])]
        return "\n".join(
            f"{count} of {counts.sum()}: {_MESSAGES[Status(code)]}"
            for code, count in zip(codes, counts, strict=True)
        )

    def __repr__(self) -> str:
        rows = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        del rows["history"]
        if isinstance(self.status, jax.Array) and not isinstance(self.status, jax.core.Tracer):
            rows = {"message": self.message, **jax.tree.map(np.asarray, rows)}
        with np.printoptions(threshold=20, edgeitems=3):
            lines = [f"{name:>9}: {value!s}" for name, value in rows.items()]
        return "\n".join(line.replace("\n", "\n" + " " * 11) for line in lines)
