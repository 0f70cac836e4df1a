"""SciPy's differential evolution."""

import numpy as np
import scipy.optimize

from benchmarks.bbob.peers.common import origin, restarted
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import BOUND, Recorder


@restarted
def _solve(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    scipy.optimize.differential_evolution(
        lambda columns: recorder(columns.T),
        [(-BOUND, BOUND)] * dims,
        rng=rng,
        vectorized=True,
        updating="deferred",
        polish=False,
        callback=lambda intermediate_result: recorder.finished,
    )


SOLVER = Solver("SciPy DE", _solve, origin(__file__, "scipy"))
