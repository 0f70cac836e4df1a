"""Other solvers on a BBOB problem. Each restarts until it has solved it or spent the budget.

Cached runs are keyed on their driver's file, so each has its own.
"""

from benchmarks.bbob.peers import (
    evosax_cma,
    evosax_pso,
    modcma_es,
    mutax_de,
    pycma,
    pyswarms_pso,
    scipy_de,
)

PEERS = [
    pycma.IPOP,
    pycma.BIPOP,
    *modcma_es.SOLVERS,
    evosax_cma.SOLVER,
    evosax_pso.SOLVER,
    scipy_de.SOLVER,
    mutax_de.SOLVER,
    pyswarms_pso.SOLVER,
]
