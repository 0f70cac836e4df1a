"""Every participant. Those listed first lead the candidates for a random objective's answer."""

from fracax.solver.methods.adaptive.cma.participant import Cma
from fracax.solver.methods.adaptive.descent.participant import Descent
from fracax.solver.methods.adaptive.swarm import Swarm
from fracax.solver.methods.participant import Participant
from fracax.solver.methods.published.participant import Published

ROSTER: list[type[Participant]] = [
    Cma,
    Swarm,
    Published,
    Descent,
]
