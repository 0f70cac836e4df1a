"""The one-call solver."""

from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike

from fracax.solver.numerics.random import check_key
from fracax.solver.search import implicit
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions, SearchOptions, parse, takes
from fracax.solver.search.portable import State
from fracax.solver.search.result import Result
from fracax.solver.search.running import control
from fracax.solver.search.setup import Setup, configure, region_of
from fracax.solver.search.state import Search, start


@takes(SearchOptions, RunOptions)
def hmc_pso(
    fun: Callable[..., ArrayLike],
    lower: Any = None,
    upper: Any = None,
    *,
    key: jax.Array,
    **options: Any,
) -> Result:
    """Minimizes `fun` over a box, with a particle swarm coupled to Hamiltonian Monte Carlo.

    This is `stepwise.init`, `run` and `result` in one call. The search is compiled, and composes
    with `jit` and `vmap`; `x` and `fun` have derivatives in the data and the bounds. No point
    outside the box is ever evaluated, and NaN is the worst value.

    Args:
        fun: `fun(x, *args)` returns a scalar for one point.
        lower: The lower bounds: an array, or a pytree shaped like `x`. A list of numbers is an
            array, and a scalar stands for a whole array or subtree. `None` or infinity leaves a
            side open, which needs `x0` and `scale`.
        upper: Likewise. Equal bounds fix a coordinate.
        key: A JAX random key.
        **options: Those of `SearchOptions` and `RunOptions`.

    Returns:
        A `Result`. Bad concrete input raises; bad traced input gives `Status.INVALID_INPUT`.

    Raises:
        KeyboardInterrupt: On Ctrl-C outside `jit`. Its `result` is the best so far, and its
            `state` goes on in `stepwise.run`.

    Examples:
        >>> import fracax, jax, jax.numpy as jnp
        >>> def rastrigin(x):
        ...     return jnp.sum(x**2 + 10 * (1 - jnp.cos(2 * jnp.pi * x)))
        >>> key = jax.random.key(0)
        >>> result = fracax.hmc_pso(rastrigin, [-4] * 10, [6] * 10, key=key, target=1e-4)
        >>> result.message
        'The target was reached.'
    """
    searching, running = parse("hmc_pso", options, SearchOptions, RunOptions)
    region = region_of(lower, upper, searching)
    setup = configure(region, searching, running.num_devices)
    setup, (form, data, original) = control.trace(setup, {"fun": fun}, running)

    def report(search: Search) -> dict[str, Any]:
        return {"result": conclude(search), "state": State.in_jax(search, region.widest)}

    def solve(setup: Setup, data: list) -> Result:
        return conclude(control.run(start(setup, check_key(key)), form, data, running, report))

    return implicit.differentiable(solve, setup, data, original, region)
