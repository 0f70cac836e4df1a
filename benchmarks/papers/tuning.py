"""The same search for every method's learning rate, and a record of the runs."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

RUNS = Path(__file__).parent / "runs"
SEEDS = (1, 2, 3)  # Seed 0 chooses the rate.
Run = Callable[[float, float, int], dict[str, Any]]  # Takes an order, a rate and a seed.


class Record:
    """One method's runs on one problem. They take hours, so they stay in the repository."""

    def __init__(self, problem: str, method: str, run: Run):
        self._path = RUNS / problem / (re.sub(r"\W+", "-", method.lower()) + ".jsonl")
        self._run = run
        lines = self._path.read_text("utf-8").splitlines() if self._path.exists() else []
        self._rows = {(r["nu"], r["rate"], r["seed"]): r for r in map(json.loads, lines)}

    def __call__(self, nu: float, rate: float, seed: int) -> dict[str, Any]:
        if (nu, rate, seed) not in self._rows:
            row = {"nu": nu, "rate": rate, "seed": seed, "device": jax.devices()[0].device_kind}
            self._rows[nu, rate, seed] = row = row | self._run(nu, rate, seed)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)
        return self._rows[nu, rate, seed]


def best_rate(run: Run, nu: float, first: float) -> float:
    """Climbs the grid 1, 3, 10, 30 and so on, until both neighbours score no higher."""

    def rate(step: int) -> float:
        return float(f"{3 if step % 2 else 1}e{step // 2}")

    def score(step: int) -> float:
        return run(nu, rate(step), 0)["validation"]["accuracy"]

    here = round(2 * math.log10(first))
    while (best := max(here, here - 1, here + 1, key=score)) != here:
        here = best
    return rate(here)
