"""The one-call solver."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike

from fracax.solver.numerics.random import check_key
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions, SearchOptions, parse, takes
from fracax.solver.search.portable import State
from fracax.solver.search.result import Result
from fracax.solver.search.running import control
from fracax.solver.search.setup import configure, region_of
from fracax.solver.search.state import start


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
    with `jit` and `vmap`. No point outside the box is ever evaluated, and NaN is the worst value.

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
    setup = configure(region, searching, 1 if running.mesh is None else running.mesh.size)
    form, data = control.trace(setup, fun, running)
    setup = setup.with_method(
        num_constraints=form.num_constraints, num_equalities=form.num_equalities
    )
    wrap = functools.partial(State.in_jax, widest=region.widest)
    return conclude(control.run(start(setup, check_key(key)), form, data, running, wrap))
