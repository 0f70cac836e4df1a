"""The CEC suites as `minionpy` has them, and the peers from the same package."""

import functools
from typing import Any, NamedTuple

import minionpy
import numpy as np

from benchmarks import cache

PEERS = {"ARRDE": "ARRDE", "L-SRTDE": "LSRTDE", "jSO": "jSO", "BIPOP-aCMA-ES": "BIPOP_aCMAES"}
_PROBLEMS = {
    2011: range(1, 23),
    2014: range(1, 31),
    2017: [1, *range(3, 31)],  # Its organizers withdrew the second.
    2020: range(1, 11),
    2022: range(1, 13),
}


@functools.cache
def _function(year: int, number: int, dims: int | None) -> Any:
    return getattr(minionpy, f"CEC{year}Functions")(number, dims)


class Suite(NamedTuple):
    year: int
    dims: int | None  # None where each problem has its own.
    budget: int

    def __str__(self) -> str:
        return f"CEC {self.year}" + (f", d = {self.dims}" if self.dims else "")

    @property
    def label(self) -> str:
        return f"cec{self.year}" + (f" d{self.dims}" if self.dims else "")

    @property
    def numbers(self) -> list[int]:
        return list(_PROBLEMS[self.year])

    def function(self, number: int) -> Any:
        """It maps a list of points to a list of values, and has `bounds` and `f_opt`."""
        return _function(self.year, number, self.dims)


def run_peer(name: str, suite: Suite, seed: int) -> np.ndarray:
    """The best value on each problem, with the package's default options."""

    def solve(function: Any) -> float:
        options = {"algo": PEERS[name], "maxevals": suite.budget, "seed": seed}
        return minionpy.Minimizer(function, function.bounds, **options).optimize().fun

    return cache.cached(
        cache.PEER_RUNS,
        f"{name} {suite.label} seed{seed}",
        [cache.fingerprint([__file__], ["minionpy"]), suite],
        lambda: [solve(suite.function(number)) for number in suite.numbers],
    )
