"""The sizes and switches that decide which participants a search has."""

import dataclasses

# Above this no participant holds a full matrix, so that the cost of an evaluation grows linearly.
MAX_DENSE_DIMS = 128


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
    optima: int = 0
    num_residuals: int = 0  # Only in a fit that uses their Jacobian.
    cost_of_gradient: tuple[int, int] = (1, 1)  # What a point with one adds to `nfev` and `njev`.

    @property
    def fits(self) -> bool:
        return self.num_residuals > 0

    @property
    def follows_gradient(self) -> bool:
        """Whether the gradient is all that descents have."""
        return self.gradient and not self.fits

    @property
    def num_inequalities(self) -> int:
        return self.num_constraints + 2 * self.num_equalities

    @property
    def descends(self) -> bool:
        """Whether to estimate derivatives from values, which noise would ruin."""
        return self.adapt and self.hmc and self.swarm and not (self.stochastic or self.fits)

    @property
    def constrained(self) -> bool:
        return self.num_inequalities > 0
