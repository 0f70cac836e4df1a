"""Every evaluation of a search by single points."""

import copy
import math

import numpy as np


class Record:
    """A point is two rows: as participants see it, and as the user does.

    Its outputs are the value, the constraints and the equalities.
    """

    def __init__(self, num_constraints: int, equality_tol: float):
        self.points: list[np.ndarray] = []
        self.outputs: list[np.ndarray] = []
        self.scores: list[tuple[float, float]] = []  # The violation and the value, never NaN.
        self.best = 0
        self._indices: dict[bytes, int] = {}
        self._num_constraints, self._equality_tol = num_constraints, equality_tol

    def __len__(self) -> int:
        return len(self.points)

    def __copy__(self) -> "Record":
        other = object.__new__(Record)
        vars(other).update({name: copy.copy(field) for name, field in vars(self).items()})
        return other

    @property
    def num_distinct(self) -> int:
        return len(self._indices)

    def find(self, point: np.ndarray) -> int | None:
        return self._indices.get(identity(point[1]))

    def add(self, point: np.ndarray, outputs: np.ndarray) -> None:
        value = math.inf if math.isnan(outputs[0]) else float(outputs[0])
        violation = self.violation(outputs)
        score = (math.inf if value == math.inf and violation == 0 else violation), value
        if self.scores and score < self.scores[self.best]:
            self.best = len(self)
        self._indices[identity(point[1])] = len(self)
        self.points.append(point)
        self.outputs.append(outputs)
        self.scores.append(score)

    def violation(self, outputs: np.ndarray) -> float:
        """The most by which a constraint is broken."""
        if len(outputs) == 1:
            return 0.0
        constraints, equalities = np.split(outputs[1:], [self._num_constraints])
        largest = float(np.r_[0, constraints, abs(equalities) - self._equality_tol].max())
        return math.inf if math.isnan(largest) else largest


def identity(row: np.ndarray) -> bytes:
    return (row + 0).tobytes()  # Adding 0 turns -0 into 0.
