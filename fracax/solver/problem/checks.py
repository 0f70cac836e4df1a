"""Checks on input that may be concrete or traced."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


class Checks:
    """Raises on a concrete fault. Traced ones add up in `valid`, which becomes a status."""

    def __init__(self) -> None:
        self.valid: Any = np.True_

    def require(self, holds: Any, message: Callable[[int], str]) -> None:
        """`message` gets the index, along the last axis, of the first fault."""
        if isinstance(holds, jax.core.Tracer):
            self.valid = self.valid & holds.all()
        elif not np.all(holds):
            raise ValueError(message(int(np.argwhere(~np.atleast_1d(holds))[0, -1])))
