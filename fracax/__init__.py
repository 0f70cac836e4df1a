"""Fractional-order optimizers and a Hamiltonian particle swarm solver for JAX."""

from fracax import stepwise
from fracax.fractional.optimizers import fadadelta, fadam, fadamw, fadan, frmsprop, fsgd
from fracax.fractional.transform import ScaleByCaputoRmsState, ScaleByCaputoState, scale_by_caputo
from fracax.loss.wrapper import swarm_loss
from fracax.solver.fit.entry import least_squares
from fracax.solver.fit.result import FitResult, Mark
from fracax.solver.hmc_pso import hmc_pso
from fracax.solver.minimize.domain import Choice, Range
from fracax.solver.minimize.entry import minimize
from fracax.solver.minimize.study import StudyResult
from fracax.solver.search.result import History, Optima, Result
from fracax.solver.search.status import Status

__version__ = "0.1.0"
__all__ = [
    "Choice",
    "FitResult",
    "History",
    "Mark",
    "Optima",
    "Range",
    "Result",
    "ScaleByCaputoRmsState",
    "ScaleByCaputoState",
    "Status",
    "StudyResult",
    "fadadelta",
    "fadam",
    "fadamw",
    "fadan",
    "frmsprop",
    "fsgd",
    "hmc_pso",
    "least_squares",
    "minimize",
    "scale_by_caputo",
    "stepwise",
    "swarm_loss",
]
