"""pycma's CMA-ES. Like the other CMA-ES peers it has no bounds, which would slow it down."""

import functools

import cma
import numpy as np

from benchmarks.bbob.peers.common import START, STEP_SIZE, origin, restarted
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import Recorder


@restarted
def _solve(recorder: Recorder, dims: int, rng: np.random.Generator, bipop: bool) -> None:
    cma.fmin2(
        None,
        lambda: rng.uniform(-START, START, dims),
        STEP_SIZE,
        {"verbose": -9, "seed": int(rng.integers(1, 2**30))},
        parallel_objective=lambda points: recorder(points).tolist(),
        restarts=9,
        bipop=bipop,
    )


IPOP = Solver("pycma IPOP", functools.partial(_solve, bipop=False), origin(__file__, "cma"))
BIPOP = Solver("pycma BIPOP", functools.partial(_solve, bipop=True), IPOP.origin)
