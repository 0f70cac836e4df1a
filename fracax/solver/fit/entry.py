"""The call itself."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from fracax.solver.fit import finish
from fracax.solver.fit.result import FitResult
from fracax.solver.numerics.random import check_key
from fracax.solver.problem.checks import Checks
from fracax.solver.problem.objective import Form
from fracax.solver.search import implicit
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions, SearchOptions, parse, takes
from fracax.solver.search.running import control
from fracax.solver.search.setup import Setup, configure, evaluations, region_of
from fracax.solver.search.state import Search, start

_EVALS_PER_DIMENSION, _MOST_EVALS = 10_000, 100_000
_MOST_AT_ONCE = 2**20  # Residuals in a batch. With more, its points take turns.


@takes(SearchOptions, RunOptions)
def least_squares(
    residuals: Callable[..., Any],
    lower: Any = None,
    upper: Any = None,
    *,
    key: jax.Array,
    absolute_sigma: bool = False,
    gradient: bool = True,
    **options: Any,
) -> FitResult:
    """Finds the parameters in a box with the least sum of squared residuals, and their errors.

    It needs no starting guess, and composes with `jit`, `vmap` and `grad`. This is the search of
    `hmc_pso`, with most of the budget spent on Levenberg-Marquardt descents. A call of the
    residuals and one of their Jacobian each count as an evaluation. By default there are 10,000 for
    each parameter, up to 100,000.

    Args:
        residuals: `residuals(x, *args)` returns an array or a pytree, such as
            `(model - data) / sigma`. A complex number is two residuals. NaN or infinity marks a
            point at which the model fails.
        lower: As for `hmc_pso`.
        upper: As for `hmc_pso`.
        key: A JAX random key.
        absolute_sigma: The residuals are in units of their true standard deviation. Otherwise
            `cov` is scaled by `fun / dof`, as in SciPy's `curve_fit`.
        gradient: Use JAX's Jacobian where there is one. `False` takes finite differences.
        **options: Those of `SearchOptions` and `RunOptions`.

    Raises:
        KeyboardInterrupt: On Ctrl-C outside `jit`. Its `result` is the best fit so far.

    Examples:
        >>> import fracax, jax, jax.numpy as jnp
        >>> t, y = jnp.arange(5.0), jnp.array([5.1, 2.9, 1.9, 1.1, 0.7])
        >>> def residuals(p):
        ...     return p["height"] * jnp.exp(-p["rate"] * t) - y
        >>> box = {"height": 100, "rate": 10}
        >>> fit = fracax.least_squares(residuals, 0, box, key=jax.random.key(0))
        >>> print(f"{fit.x['rate']:.2f} ± {fit.stderr['rate']:.2f}")
        0.51 ± 0.02
    """
    options["gradient"] = gradient and not options.get("stochastic")
    searching, running = parse("least_squares", options, SearchOptions, RunOptions)
    region = region_of(lower, upper, searching)
    if searching.max_evals is None:
        budget = min(_EVALS_PER_DIMENSION * region.layout.dims, _MOST_EVALS)
        searching = dataclasses.replace(
            searching, max_evals=max(budget, 20 * (searching.popsize or 0))
        )
    setup = configure(region, searching, running.num_devices)
    setup, (form, data, original) = control.trace(setup, {"residuals": residuals}, running)
    if running.chunk_size is None and form.num_residuals * setup.method.batch_size > _MOST_AT_ONCE:
        running = dataclasses.replace(running, chunk_size=1)

    def solve(setup: Setup, data: list) -> FitResult:
        def report(search: Search) -> dict[str, Any]:
            result = conclude(search)
            return {"result": finish.finish(result, setup.space, form, data, bool(absolute_sigma))}

        search = start(_with_reserve(setup, form), check_key(key))
        return report(control.run(search, form, data, running, report))["result"]

    return implicit.differentiable(solve, setup, data, original, region)


def _with_reserve(setup: Setup, form: Form) -> Setup:
    """Holds back the evaluations that the error bars take."""
    if form.with_gradient is None:
        return setup
    checks, reserve = Checks(), finish.JACOBIANS * sum(setup.method.cost_of_gradient)
    least = reserve + setup.first_batches * setup.method.batch_size
    budget = evaluations(checks, "max_evals", setup.max_evals, least) - reserve
    return dataclasses.replace(setup, max_evals=budget, valid=setup.valid & checks.valid)
