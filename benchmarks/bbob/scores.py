"""The share of targets that each solver reaches, as tables and runtime distributions."""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.bbob import ours, suite
from benchmarks.bbob.peers import PEERS, modcma_es, pycma, short_budgets
from benchmarks.bbob.runs import DIMENSIONS, INSTANCES, Solver, run_suite
from benchmarks.bbob.suite import (
    EVALS_PER_DIMENSION,
    FUNCTIONS,
    TARGETS,
    IohProblem,
    Problem,
    share,
)
from benchmarks.report import DOCS, publish

SOLVERS = [*ours.VARIANTS, *PEERS]
BUDGETS = (EVALS_PER_DIMENSION, 1000)
ABLATION_BUDGETS = (30, 100, 300, 1000, EVALS_PER_DIMENSION)
IOH_DIMS = 10
IOH_PEERS = [pycma.IPOP, *modcma_es.SOLVERS]
GROUPS = {
    "f1-5: separable": slice(0, 5),
    "f6-14: unimodal": slice(5, 14),
    "f15-24: multimodal": slice(14, 24),
}


def runtimes(solver: Solver) -> np.ndarray:
    """Evaluations for each dimension, indexed by dimension, function, instance and target."""
    return np.stack([run_suite(solver, dims) / dims for dims in DIMENSIONS])


def on_ioh(solver: Solver) -> np.ndarray:
    return run_suite(solver, IOH_DIMS, IohProblem) / IOH_DIMS


def cell(hits: np.ndarray) -> str:
    return "{:.3f} ({:.3f})".format(*(share(hits, budget) for budget in BUDGETS))


def overview() -> None:
    rows = [[s.name, *map(cell, runtimes(s)), cell(runtimes(s))] for s in SOLVERS]
    publish("bbob-scores", ["Solver", *(f"d = {dims}" for dims in DIMENSIONS), "Mean"], rows)


def ablation() -> None:
    rows = [
        [solver.name, *(f"{share(runtimes(solver), budget):.3f}" for budget in ABLATION_BUDGETS)]
        for solver in ours.ABLATION
    ]
    publish("bbob-ablation", ["Solver", *(f"{budget:,} d" for budget in ABLATION_BUDGETS)], rows)


def losses() -> None:
    """Wherever another solver reaches at least a tenth more of a function's targets."""
    shares = {
        solver.name: np.mean(runtimes(solver) <= EVALS_PER_DIMENSION, axis=(2, 3))
        for solver in [ours.DEFAULT, *PEERS]
    }
    rows = []
    for function, dims in np.ndindex(len(FUNCTIONS), len(DIMENSIONS)):
        here = {name: table[dims, function] for name, table in shares.items()}
        winner = max(here, key=here.__getitem__)
        if here[winner] >= here["fracax"] + 0.1:
            label = f"f{function + 1} {FUNCTIONS[function]}"
            rows.append(
                [label, DIMENSIONS[dims], f"{here['fracax']:.2f}", f"{here[winner]:.2f}", winner]
            )
    publish("bbob-losses", ["Function", "d", "fracax", "Best", "By"], rows)


def precision() -> None:
    floors = [
        [[Problem(name, dims, i).float32_floor() for i in INSTANCES] for name in FUNCTIONS]
        for dims in DIMENSIONS
    ]
    resolved = np.array(floors)[..., None] <= TARGETS
    rows = [
        [name, *(cell(h[r]) for h, r in zip(hits, resolved, strict=True)), cell(hits[resolved])]
        for name, hits in [("float64", runtimes(ours.DEFAULT)), ("float32", runtimes(ours.FLOAT32))]
    ]
    publish("bbob-precision", ["", *(f"d = {dims}" for dims in DIMENSIONS), "Mean"], rows)


def independent_check() -> None:
    rows = [[solver.name, cell(on_ioh(solver))] for solver in [ours.ASK_AND_TELL, *IOH_PEERS]]
    publish("bbob-ioh", ["Solver", f"d = {IOH_DIMS}"], rows)


def distributions() -> None:
    figure, axes = plt.subplots(
        2, 3, figsize=(12, 7), sharex=True, sharey=True, layout="constrained"
    )
    colours = iter(plt.get_cmap("tab20")(np.r_[0:20:2, 1:20:2]))
    styles = dict(zip(ours.VARIANTS, ["-", "--", ":"], strict=True))
    slsqp, bobyqa, _ = short_budgets.SOLVERS  # lq-CMA-ES takes hours in 20 dimensions.
    for solver in [*SOLVERS, slsqp, bobyqa]:
        hits, is_short = runtimes(solver), solver in short_budgets.SOLVERS
        budgets = np.geomspace(10, (short_budgets if is_short else suite).EVALS_PER_DIMENSION, 100)
        line = (
            {"color": "k", "ls": styles[solver], "lw": 2}
            if solver in styles
            else {"color": next(colours), "lw": 1.2}
        )
        panels = {f"d = {dims}": table for dims, table in zip(DIMENSIONS, hits, strict=True)}
        panels |= {title: hits[:, functions] for title, functions in GROUPS.items()}
        for axis, (title, table) in zip(axes.flat, panels.items(), strict=True):
            shares = [share(table, budget) for budget in budgets]
            axis.semilogx(budgets, shares, label=solver.name, **line)
            axis.set(title=title, ylim=(0, 1.02))
    figure.supxlabel("Evaluations for each dimension")
    figure.supylabel("Share of targets reached")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(DOCS / "bbob.png", dpi=90)


def run_peers() -> None:
    for peer in PEERS:
        runtimes(peer)
    for peer in IOH_PEERS:
        on_ioh(peer)


def main() -> None:
    overview()
    ablation()
    losses()
    precision()
    independent_check()
    distributions()
