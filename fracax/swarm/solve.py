"""The one-call solver."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from fracax.swarm import devices, step
from fracax.swarm.batching import any_problem
from fracax.swarm.gradient.schedule import first_schedule, refine
from fracax.swarm.objective import Objective
from fracax.swarm.options import Setup, configure, static_count
from fracax.swarm.packing import packed_while_loop
from fracax.swarm.progress import Bar
from fracax.swarm.published import Published
from fracax.swarm.random import check_key
from fracax.swarm.result import Result


def hmc_pso(
    fun: Callable[..., ArrayLike],
    lower: Any = None,
    upper: Any = None,
    *,
    key: jax.Array,
    args: Any = (),
    x0: Any = None,
    scale: Any = None,
    population: Any = None,
    max_evals: ArrayLike | None = None,
    target: ArrayLike | None = None,
    stall_evals: ArrayLike | None = None,
    integer: Any = None,
    constraints: Callable[..., Any] | None = None,
    equalities: Callable[..., Any] | None = None,
    equality_tol: ArrayLike = 1e-4,
    gradient: bool = False,
    stochastic: bool = False,
    adapt: bool = True,
    popsize: int | None = None,
    hmc: bool = True,
    swarm: bool = True,
    leapfrog_steps: int | None = None,
    step_size: float | None = None,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
    history: int = 0,
    progress: bool = False,
) -> Result:
    """Minimizes `fun` over a box, with a particle swarm coupled to Hamiltonian Monte Carlo.

    The whole solve is one compiled program, and composes with `jit` and `vmap`. As under
    `jax.jit`, what `fun` reads from outside is fixed when it is first traced: pass whatever changes
    through `args`. No point outside the box is ever evaluated, and NaN counts as the worst value.

    Args:
        fun: `fun(x, *args)` returns a scalar for one point.
        lower: The lower bounds: an array, or a pytree shaped like `x`. A list of numbers is an
            array, and a scalar stands for a whole array or subtree. `None` or infinity leaves a
            side open, which needs `x0` and `scale`.
        upper: Likewise. Equal bounds fix a coordinate.
        key: A JAX random key.
        args: Further arguments of `fun`, `constraints` and `equalities`. Arrays and numbers are
            traced; strings, booleans and other objects are static.
        x0: A point to start from. The result is never worse.
        scale: The standard deviation of the first points about `x0`.
        population: More points to start from, stacked on a leading axis.
        max_evals: The budget. By default 30,000 for each dimension, up to 1.5 million.
        target: Stop at a feasible value this low.
        stall_evals: Stop after this many evaluations with no better point.
        integer: Booleans shaped like `x`. Those coordinates are always whole, in a float dtype.
        constraints: `constraints(x, *args)` returns numbers, feasible where all are at most 0.
        equalities: `equalities(x, *args)` returns numbers that must be within `equality_tol` of 0.
        equality_tol: See `equalities`.
        gradient: Also use `jax.grad(fun)`. A gradient counts as one evaluation.
        stochastic: `fun` is random, and is called as `fun(x, key, *args)` with a fresh key. About
            a ninth of the budget goes to choosing and measuring the answer.
        adapt: Tune the search while it runs. `False` is the algorithm as published.
        popsize: Points in each batch: an even number, by default `4 + 3 log(dimensions)`. With
            `adapt=False`, the number of swarm particles, by default 100.
        hmc: `False` leaves the swarm alone; with `adapt=False` that is plain EM-PSO.
        swarm: `False` leaves the HMC particles alone. Needs `adapt=True`.
        leapfrog_steps: With `adapt=False`, the points of each trajectory; by default 100.
        step_size: With `adapt=False`, the leapfrog step in the units of `x`; by default 0.001.
        chunk_size: Evaluate at most this many points at once on a device, to bound memory.
        mesh: Share each batch out among this mesh's devices. Their number must divide the
            batch's size; the default `popsize` is rounded up to suit.
        history: Keep up to this many snapshots of the search in `result.history`.
        progress: Show a progress bar. Needs `fracax[progress]`.

    Returns:
        A `Result`. Bad concrete input raises; bad traced input gives `Status.INVALID_INPUT`.

    Examples:
        >>> import fracax, jax, jax.numpy as jnp
        >>> def rastrigin(x):
        ...     return jnp.sum(x**2 + 10 * (1 - jnp.cos(2 * jnp.pi * x)))
        >>> key = jax.random.key(0)
        >>> result = fracax.hmc_pso(rastrigin, [-4] * 10, [6] * 10, key=key, target=1e-4)
        >>> result.message
        'The target was reached.'
    """
    if gradient and stochastic:
        raise ValueError(
            "`gradient=True` needs a deterministic objective for its line search. To follow a "
            "noisy gradient, use an Optax optimizer."
        )
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"`mesh` must be a mesh, as from `jax.make_mesh`; got {mesh!r}.")
    objective = Objective.of(fun, constraints, equalities, args)
    setup = configure(
        lower,
        upper,
        x0=x0,
        scale=scale,
        population=population,
        integer=integer,
        max_evals=max_evals,
        target=target,
        stall_evals=stall_evals,
        equality_tol=equality_tol,
        stochastic=stochastic,
        history=history,
        adapt=adapt,
        popsize=popsize,
        hmc=hmc,
        swarm=swarm,
        leapfrog_steps=leapfrog_steps,
        step_size=step_size,
        shares=1 if mesh is None else mesh.size,
    )
    if chunk_size is not None:
        chunk_size = static_count("chunk_size", chunk_size, 1)
    plan = Plan(bool(gradient), chunk_size, mesh, bool(progress))
    return _solve(plan, objective, setup, check_key(key))


class Plan(NamedTuple):
    """How the objective is called. Static."""

    gradient: bool
    chunk_size: int | None
    mesh: Mesh | None
    progress: bool


@functools.partial(jax.jit, static_argnums=0)
def _solve(plan: Plan, *inputs: Any) -> Result:
    return devices.with_automatic_sharding(functools.partial(_loop, plan), *inputs)


def _loop(plan: Plan, objective: Objective, setup: Setup, key: jax.Array) -> Result:
    gradient, chunk_size, mesh, progress = plan
    bar = Bar() if progress else None

    def unfold(carry: tuple) -> step.State:
        # The setup never changes, so it stays out of the loop's carry.
        return step.State(setup, *carry[0])

    def iterate(carry: tuple) -> tuple:
        before, schedule = unfold(carry), carry[1]
        outcome = objective.evaluate_batch(
            setup, step.pending(before), before.seed, chunk_size, mesh
        )
        state = step.advance(before, *outcome)
        if gradient:
            state, schedule = refine(state, schedule, objective)
        if bar is not None:
            bar.report(before, state)
        return state[1:], schedule

    state = step.start(setup, key, objective.count_constraints(setup))
    carry = (state[1:], first_schedule(state) if gradient else None)
    loop: Callable = packed_while_loop if _gains_from_packing(setup) else jax.lax.while_loop
    carry = loop(lambda carry: any_problem(unfold(carry).tally.running), iterate, carry)
    return step.conclude(unfold(carry))


def _gains_from_packing(setup: Setup) -> bool:
    """The adaptive method's branches would undo it, and large arrays cost more to pack."""
    return isinstance(setup.method, Published) and setup.space.dims <= 128 and not setup.history
