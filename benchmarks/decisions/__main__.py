"""Predict, then optimize: `swarm_loss` against PyEPO, Optax and two-stage training."""

import itertools
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import fracax
from benchmarks import cache, training
from benchmarks.decisions import methods, problems, runs
from benchmarks.report import DOCS, publish

DEGREES, NOISES = (1, 4, 6), (0.0, 0.5)
OURS, FRUGAL = "`swarm_loss`", "`max_evals=8`"
LENGTHS, CURVE = (60, 200, 600, 2000, 6000), (6, 0.5)
SOURCES = [str(module.__file__) for module in (methods, problems, runs, training)]
LIBRARY = sorted((Path(fracax.__file__).parent / "loss").glob("*.py"))
PEER_KEY = cache.fingerprint(SOURCES, ["jax", "optax", "pyepo"])
OUR_KEY = cache.fingerprint([*SOURCES, *LIBRARY], ["jax", "optax", "pyepo"])


def regrets(problem: str, name: str, method: methods.Method, settings: list[tuple]) -> np.ndarray:
    """A row for each setting, and a column for each seed."""

    def compute() -> list[np.ndarray]:
        return list(
            itertools.starmap(runs.Runs(problems.PROBLEMS[problem], method).tuned, settings)
        )

    key = OUR_KEY if name.startswith("`") else PEER_KEY, problem, name, settings
    found = cache.cached(cache.OUR_RUNS, "decisions", key, compute)
    print(problem, name, found.mean(axis=1).round(3), flush=True)
    jax.clear_caches()
    return found


def tables() -> None:
    settings = list(itertools.product(DEGREES, NOISES))
    found = {}
    for name, problem in problems.PROBLEMS.items():
        ours = {OURS: methods.ours(problem.cost), FRUGAL: methods.ours(problem.cost, max_evals=8)}
        contenders = ours | methods.peers(problem)
        found[name] = np.array([regrets(name, *pair, settings) for pair in contenders.items()])

    def cells(by_seed: np.ndarray) -> list[str]:
        """From a row for each method. The last cell compares ours with the best peer, by seed."""
        means = by_seed.mean(axis=1)
        peer = by_seed[2 + means[2:].argmin()]
        texts = [f"**{mean:.2f}**" if mean == means.min() else f"{mean:.2f}" for mean in means]
        if peer.mean() < 0.005:
            return [*texts, ""]
        gaps = 100 * (by_seed[0] - peer) / peer.mean()
        return [*texts, f"{gaps.mean():+.0f} ± {gaps.std(ddof=1) / np.sqrt(len(gaps)):.0f}"]

    headers = [*contenders, "Against the best peer, %"]
    found_in_all = {**found, "Mean": np.mean(list(found.values()), axis=0)}
    means = [cells(values.mean(axis=1)) for values in found_in_all.values()]
    publish("decisions", ["", *found_in_all], list(zip(headers, *means, strict=True)))
    rows = [
        [name, *setting, *cells(values[:, index])]
        for name, values in found.items()
        for index, setting in enumerate(settings)
    ]
    publish("decision-settings", ["Problem", "Degree", "Noise", *headers], rows)


def curves() -> None:
    name, problem = next(iter(problems.PROBLEMS.items()))
    peers = methods.peers(problem)
    # With the most solver calls that each makes for an example in a step.
    contenders = {
        FRUGAL: (7, methods.ours(problem.cost, max_evals=8)),
        "`max_evals=66`": (65, methods.ours(problem.cost, max_evals=66)),
        "Optax, 7 samples": (8, methods.perturbed(problem.cost, 7)),
        "Optax": (methods.PROBES + 1, peers["Optax"]),
        "SPO+": (1, peers["SPO+"]),
        "Fenchel-Young": (10, peers["Fenchel-Young"]),
        "Black-box": (2, peers["Black-box"]),
        "PG": (2, peers["PG"]),
    }
    figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for who, (calls, method) in contenders.items():
        means = regrets(name, who, method, [(*CURVE, steps) for steps in LENGTHS]).mean(axis=1)
        is_ours, totals = who.startswith("`"), calls * np.array(LENGTHS) * runs.BATCH / runs.TRAIN
        label = f"{'swarm_loss, ' * is_ours}{who.strip('`')} ({calls})"
        ax.semilogx(totals, means, "o-", label=label, linewidth=3 if is_ours else 1, markersize=4)
    ax.set(xlabel="Solver calls for each training example, in all", ylabel="Test regret, %")
    ax.set(title=f"{name}, degree {CURVE[0]}, noise {CURVE[1]}", ylim=(None, 16))
    ax.legend(title="Calls an example in each step", fontsize="small")
    figure.savefig(DOCS / "solver-calls.png", dpi=90)


if __name__ == "__main__":
    tables()
    curves()
