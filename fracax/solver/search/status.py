"""Why a search stopped, and how far it had come."""

import enum

import numpy as np

from fracax.solver.problem.arrays import Array


class Status(enum.IntEnum):
    """Why a search stopped. `result.status` is an integer array that compares equal to these."""

    RUNNING = 0
    TARGET_REACHED = 1
    BUDGET_SPENT = 2
    STALLED = 3
    NO_FINITE_VALUE = 4
    INFEASIBLE = 5
    INVALID_INPUT = 6
    OUT_OF_TIME = 7
    INTERRUPTED = 8

    @property
    def code(self) -> np.int32:
        return np.int32(self.value)


class Convergence(enum.IntEnum):
    UNFINISHED = 0
    CONVERGED = 1
    FLAT = 2  # No two values could be told apart.


def is_running(status: Array) -> Array:
    """A search that ran out of time or was interrupted has only paused."""
    return (status == Status.RUNNING.code) | (status >= Status.OUT_OF_TIME.code)


_MESSAGES = {
    Status.RUNNING: "The search has not stopped yet.",
    Status.TARGET_REACHED: "The target was reached.",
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
_LIMITS = {
    Status.BUDGET_SPENT: ("The budget was spent", "Raise `max_evals`"),
    Status.STALLED: (
        "Nothing better was found in `stall_evals` evaluations",
        "Raise `stall_evals`",
    ),
    Status.OUT_OF_TIME: ("The time ran out", "Raise `max_seconds`"),
    Status.INTERRUPTED: ("The search was interrupted", "Let it run longer"),
}


def describe(status: int, convergence: int, success: bool) -> str:
    if status in _MESSAGES:
        return _MESSAGES[Status(status)]
    reason, remedy = _LIMITS[Status(status)]
    if success:
        return f"The search converged at `x`. {reason}."
    if convergence == Convergence.CONVERGED:
        return f"The search converged short of the target. {reason}. {remedy} to look further."
    if convergence == Convergence.FLAT:
        return (
            f"{reason}, and all values were the same up to rounding. Check that the objective "
            "depends on `x`, remove any large offset or tiny factor, or enable `jax_enable_x64`."
        )
    return f"{reason} before the search converged. {remedy}."
