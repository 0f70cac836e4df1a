"""The sizes and switches that decide which participants a search has."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Method:
    """Static: a change compiles the search again. The switches are the options of those names."""

    dims: int
    batch_size: int
    swarm_size: int
    num_constraints: int = 0
    num_equalities: int = 0
    adapt: bool = True
    hmc: bool = True
    swarm: bool = True
    gradient: bool = False
    stochastic: bool = False
    step_size: float = 0.0  # Only with `adapt=False`.

    @property
    def num_inequalities(self) -> int:
        return self.num_constraints + 2 * self.num_equalities

    @property
    def descends(self) -> bool:
        """Whether to estimate derivatives from values, which noise would ruin."""
        return self.adapt and self.hmc and self.swarm and not self.stochastic

    @property
    def constrained(self) -> bool:
        return self.num_inequalities > 0
