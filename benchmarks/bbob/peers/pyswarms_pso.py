"""The global-best swarm of pyswarms."""

import contextlib
import tempfile

import numpy as np

from benchmarks.bbob.peers.common import INERTIA, PULL, SWARM_SIZE, origin, restarted
from benchmarks.bbob.runs import Solver
from benchmarks.bbob.suite import BOUND, Recorder

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    import pyswarms  # Importing it writes a log file.


@restarted
def _solve(recorder: Recorder, dims: int, rng: np.random.Generator) -> None:
    np.random.seed(rng.integers(2**30))  # noqa: NPY002 - pyswarms has no other seed.
    box = np.full(dims, BOUND)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        swarm = pyswarms.single.GlobalBestPSO(
            SWARM_SIZE,
            dims,
            {"c1": PULL, "c2": PULL, "w": INERTIA},
            bounds=(-box, box),
            ftol=1e-9,
            ftol_iter=100,
        )
        swarm.optimize(recorder, iters=recorder.problem.budget // SWARM_SIZE, verbose=False)


SOLVER = Solver("pyswarms", _solve, origin(__file__, "pyswarms"))
