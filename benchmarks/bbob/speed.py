"""Wall time to the last target on the problems that both solvers solve, and time to compile."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from benchmarks.bbob import ours
from benchmarks.bbob.peers import PEERS, evosax_cma, evosax_pso, modcma_es, mutax_de
from benchmarks.bbob.runs import INSTANCES, Solver, run_suite
from benchmarks.bbob.suite import FUNCTIONS, Problem
from benchmarks.report import publish, seconds
from fracax import Status

DIMS = 10
# Short runs are repeated, for a steadier median, until they have taken this long together.
ENOUGH_SECONDS, MOST_REPEATS = 0.05, 5
OURS = "fracax"
FASTEST = [*modcma_es.SOLVERS, evosax_cma.SOLVER]
# The others compile nothing of their own.
COMPILED = {OURS, evosax_cma.SOLVER.name, evosax_pso.SOLVER.name, mutax_de.SOLVER.name}


class Timing(NamedTuple):
    seconds: float
    compiling: float


def timed(work: Callable[[], Any]) -> tuple[Any, Timing]:
    """Returns the result too. A call that traces or compiles anything is not one of the samples."""
    events, results = [], []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    first = seconds(lambda: results.append(jax.block_until_ready(work())))
    jax.monitoring.unregister_event_duration_listener(listen)
    samples = [] if events else [first]
    while sum(samples) < ENOUGH_SECONDS and len(samples) < MOST_REPEATS:
        samples.append(seconds(work))
    median = float(np.median(samples))
    return results[0], Timing(median, first - median if events else 0.0)


def time_peer(peer: Solver, problem: Problem, evaluations: float) -> Timing | None:
    """`evaluations` is what its scored run needed. None if it does not solve the problem."""
    if peer in modcma_es.SOLVERS:
        solved, timing = timed(modcma_es.on_ioh(peer.name, problem))
        return timing if solved else None
    if evaluations > problem.budget:
        return None
    if peer is mutax_de.SOLVER:
        return timed(functools.partial(mutax_de.unrecorded, problem, evaluations))[1]
    hits, timing = timed(functools.partial(peer.solve, problem))
    return timing if hits[-1] <= problem.budget else None


def compile_seconds(timings: dict[Problem, Timing]) -> float:
    """The median over the functions, of the first call on each."""
    firsts: dict[str, float] = {}
    for problem, timing in timings.items():
        firsts.setdefault(problem.function, timing.compiling)
    return float(np.median(list(firsts.values())))


def row(name: str, timings: dict[Problem, Timing], own: dict[Problem, Timing]) -> list[Any]:
    ratios = [timing.seconds / own[problem].seconds for problem, timing in timings.items()]
    quantiles = [f"{q:.2f}x" for q in np.quantile(ratios, [0.5, 0.25, 0.75])]
    return [
        name,
        len(timings),
        f"{1e3 * np.median([timing.seconds for timing in timings.values()]):,.1f}",
        *([""] * 3 if name == OURS else quantiles),
        f"{compile_seconds(timings):.1f}" if name in COMPILED else "",
    ]


def main(peers: Sequence[Solver] = PEERS) -> None:
    needed = {peer: run_suite(peer, DIMS)[..., -1] for peer in peers}
    timings: dict[str, dict[Problem, Timing]] = collections.defaultdict(dict)
    for f, function in enumerate(tqdm(FUNCTIONS, "Wall time")):
        jax.clear_caches()  # So that no function's first call profits from the one before.
        problems = [Problem(function, DIMS, instance) for instance in INSTANCES]
        # Drawing an instance compiles too, which is no solver's doing.
        jax.block_until_ready([problem.params for problem in problems])
        compiling = 0.0  # Ours may compile on an instance that it does not solve.
        for i, problem in enumerate(problems):
            result, own = timed(functools.partial(ours.compiled, problem))
            compiling = max(compiling, own.compiling)
            if result.status != Status.TARGET_REACHED:
                continue
            timings[OURS][problem] = Timing(own.seconds, compiling)
            for peer in peers:
                if timing := time_peer(peer, problem, needed[peer][f, i]):
                    timings[peer.name][problem] = timing
    names = [name for name in [OURS, *(peer.name for peer in peers)] if timings[name]]
    headers = ["Solver", "Problems", "Median, ms", "Its time over ours, median"]
    headers += ["Lower quartile", "Upper quartile", "Compiling, s"]
    publish("bbob-speed", headers, [row(name, timings[name], timings[OURS]) for name in names])
