"""The peers that lead on short budgets. They are run for no longer than the longest of those."""

import contextlib
from collections.abc import Callable

import cma
import nlopt
import numpy as np
import scipy.optimize

from benchmarks.bbob.peers.common import START, STEP_SIZE, origin, restarted
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import BOUND, TARGETS, Finished, Recorder

EVALS_PER_DIMENSION = 300


def _evaluations_left(recorder: Recorder) -> int:
    if (left := EVALS_PER_DIMENSION * recorder.problem.dims - recorder.evaluations) <= 0:
        raise Finished
    return left


def _one_by_one(recorder: Recorder) -> Callable[[np.ndarray], float]:
    def evaluate(x: np.ndarray) -> float:
        _evaluations_left(recorder)
        return float(recorder([x])[0])

    return evaluate


@restarted
def _slsqp(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    scipy.optimize.minimize(
        _one_by_one(recorder),
        rng.uniform(-START, START, dims),
        method="SLSQP",
        bounds=[(-BOUND, BOUND)] * dims,
        options={"ftol": 1e-12, "maxiter": 10_000},
    )


@restarted
def _bobyqa(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    solver = nlopt.opt(nlopt.LN_BOBYQA, dims)
    # NLopt does not always pass an exception on, so it is told when to stop.
    solver.set_min_objective(lambda x, _: float(recorder([x])[0]))
    solver.set_maxeval(_evaluations_left(recorder))
    solver.set_stopval(TARGETS[-1])
    solver.set_lower_bounds(-BOUND)
    solver.set_upper_bounds(BOUND)
    solver.set_initial_step(STEP_SIZE)
    solver.set_xtol_abs(1e-9)
    with contextlib.suppress(nlopt.RoundoffLimited):
        solver.optimize(rng.uniform(-START, START, dims))


@restarted
def _lq_cma(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    cma.fmin_lq_surr2(
        _one_by_one(recorder),
        lambda: rng.uniform(-START, START, dims),
        STEP_SIZE,
        {"verbose": -9, "seed": int(rng.integers(1, 2**30))},
        restarts=9,
    )


SOLVERS = [
    Solver("SciPy SLSQP", _slsqp, origin(__file__, "scipy")),
    Solver("NLopt BOBYQA", _bobyqa, origin(__file__, "nlopt")),
    Solver("lq-CMA-ES", _lq_cma, origin(__file__, "cma")),
]
