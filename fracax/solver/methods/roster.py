"""Every participant.

Those listed first win a tie for a turn, and lead the candidates for a random objective's answer.
"""

from fracax.solver.methods.adaptive.cma.participant import Cma
from fracax.solver.methods.adaptive.descent.fitting import Fitting
from fracax.solver.methods.adaptive.descent.gradients import GradientDescent
from fracax.solver.methods.adaptive.descent.multistart import Multistart
from fracax.solver.methods.adaptive.descent.participants import (
    DifferenceDescent,
    JacobianDescent,
    ModelDescent,
)
from fracax.solver.methods.adaptive.population.participant import Population
from fracax.solver.methods.adaptive.swarm import Swarm
from fracax.solver.methods.adaptive.sweeps import Sweeps
from fracax.solver.methods.participant import Participant
from fracax.solver.methods.published.participant import Published

ROSTER: list[type[Participant]] = [
    Cma,
    Swarm,
    Published,
    Population,
    Sweeps,
    ModelDescent,
    DifferenceDescent,
    Multistart,
    GradientDescent,
    JacobianDescent,
    Fitting,
]
