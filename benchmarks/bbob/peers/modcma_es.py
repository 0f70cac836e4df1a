"""The C++ backend of modcma, with the active update and no bound correction."""

import functools
from collections.abc import Callable

import ioh
import numpy as np
from modcma import c_maes

from benchmarks.bbob.peers.common import START, STEP_SIZE, origin
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import FUNCTIONS, TARGETS, Problem, Recorder

# The first is the example in its README, and about a quarter quicker than the covariance update.
MODULES = {
    "modcma MA-ES IPOP": {"matrix_adaptation": "MATRIX", "restart_strategy": "IPOP"},
    "modcma CMA-ES BIPOP": {"matrix_adaptation": "COVARIANCE", "restart_strategy": "BIPOP"},
}


def _search(name: str, problem: Problem, target: float | None = None) -> c_maes.ModularCMAES:
    c_maes.utils.set_seed(problem.seed)
    starts = np.full(problem.dims, START)
    settings = c_maes.settings_from_dict(
        problem.dims,
        **MODULES[name],
        active=True,
        center_placement="UNIFORM",
        x0=np.random.default_rng(problem.seed).uniform(-starts, starts),
        lb=-starts,
        ub=starts,
        sigma0=STEP_SIZE,
        budget=problem.budget,
        target=target,
    )
    return c_maes.ModularCMAES(settings)


def _solve(name: str, problem: Problem) -> np.ndarray:
    search, recorder = _search(name, problem), Recorder(problem)
    while not recorder.finished:
        # It has no batched call. Filling in the values after sampling takes the same steps.
        search.mutate(lambda x: np.inf)
        search.p.pop.f = recorder(search.p.pop.X.T)
        search.select()
        search.recombine()
        search.adapt()
    return recorder.hits


def on_ioh(name: str, problem: Problem) -> Callable[[], bool]:
    """For timing: its own loop on `ioh`'s C++ function. The call says if it reached the target."""
    fun = ioh.get_problem(FUNCTIONS.index(problem.function) + 1, problem.instance, problem.dims)
    target = fun.optimum.y + TARGETS[-1]

    def solve() -> bool:
        search = _search(name, problem, target)
        search.run(fun)
        return search.p.stats.global_best.y <= target

    return solve


SOLVERS = [
    Solver(name, functools.partial(_solve, name), origin(__file__, "modcma")) for name in MODULES
]
