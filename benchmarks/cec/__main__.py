"""Mean ranks on the CEC suites at their usual budgets, and the problems where fracax ranks last."""

import argparse
import functools
from typing import Any

import jax
import numpy as np
from scipy.stats import rankdata
from tqdm import tqdm

import fracax
from benchmarks import cache
from benchmarks.bbob.ours import ORIGIN, leaving_out
from benchmarks.cec import suites
from benchmarks.cec.suites import PEERS, Suite, run_peer
from benchmarks.report import publish

# The population's constants were chosen on CEC 2014.
SUITES = [
    Suite(2017, 10, 100_000),
    Suite(2017, 30, 300_000),
    Suite(2022, 10, 200_000),
    Suite(2022, 20, 1_000_000),
    Suite(2011, None, 50_000),
]
TIE = 1e-8  # The competitions count a smaller error as none.


@functools.cache
def _objective(suite: Suite) -> Any:
    """One for a whole suite, so that it compiles once for each dimension."""

    def evaluate(points: np.ndarray, number: np.ndarray) -> np.ndarray:
        rows = np.asarray(points).reshape(-1, points.shape[-1]).tolist()
        return np.reshape(suite.function(np.asarray(number).item())(rows), points.shape[:-1])

    value = jax.ShapeDtypeStruct((), np.float64)
    return functools.partial(jax.pure_callback, evaluate, value, vmap_method="expand_dims")


def run_ours(suite: Suite, seed: int, without: tuple[str, ...] = ()) -> np.ndarray:
    def solve(number: int) -> float:
        function = suite.function(number)
        lower, upper = np.array(function.bounds).T
        target = -np.inf if function.f_opt is None else function.f_opt + TIE / 2
        options = {"args": (np.int32(number),), "max_evals": suite.budget, "target": target}
        key = jax.random.key(1000 * seed + number)
        return float(fracax.hmc_pso(_objective(suite), lower, upper, key=key, **options).fun)

    def solve_all() -> list[float]:
        jax.clear_caches()
        with leaving_out(*without):
            return [solve(number) for number in tqdm(suite.numbers, name)]

    name = " ".join(["fracax", *(f"no {part}" for part in without), suite.label, f"seed{seed}"])
    key = [ORIGIN, cache.fingerprint([__file__, suites.__file__], ["jax", "minionpy"]), suite]
    return cache.cached(cache.OUR_RUNS, name, key, solve_all)


def ranks(suite: Suite, seeds: range, without: tuple[str, ...] = ()) -> np.ndarray:
    """Of the mean value, indexed by solver and problem."""
    runs: list[Any] = [functools.partial(run_ours, without=without)]
    runs += [functools.partial(run_peer, name) for name in PEERS]
    means = np.array([np.mean([run(suite, s) for s in seeds], axis=0) for run in runs])
    behind = means - means.min(axis=0)
    return rankdata(np.floor(behind / TIE), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(1, parser.parse_args().seeds + 1)
    jax.config.update("jax_enable_x64", True)
    rows, ablations = [], []
    for suite in SUITES:
        table = ranks(suite, seeds)
        last = [f"f{number}" for number in np.array(suite.numbers)[table[0] == len(table)]]
        means = [f"{mean:.2f}" for mean in table.mean(axis=1)]
        rows.append([suite, f"{suite.budget:,}", len(seeds), *means, ", ".join(last)])
        ablations.append(
            [
                suite,
                f"{ranks(suite, range(1, 2))[0].mean():.2f}",
                f"{ranks(suite, range(1, 2), ('population',))[0].mean():.2f}",
            ]
        )
    publish("cec", ["Suite", "Evaluations", "Seeds", "fracax", *PEERS, "fracax is last on"], rows)
    publish("cec-ablation", ["Suite, one seed", "fracax", "Without the population"], ablations)


if __name__ == "__main__":
    main()
