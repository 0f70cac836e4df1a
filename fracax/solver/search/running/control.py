"""Runs the compiled loop: whole under `jit`, and otherwise in pieces."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fracax.solver.methods import scheduler
from fracax.solver.methods.method import MAX_DENSE_DIMS
from fracax.solver.numerics import sharding
from fracax.solver.numerics.batching import mapped_like, unmapped
from fracax.solver.numerics.program import Data
from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem import objective
from fracax.solver.search.options import RunOptions
from fracax.solver.search.running import loop
from fracax.solver.search.running.pieces import Pieces
from fracax.solver.search.setup import MAX_EVALS, Setup
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status


def trace(
    setup: Setup, function: dict[str, Callable], options: RunOptions
) -> tuple[Setup, objective.Traced]:
    """`function` is `fun` or `residuals`, by that name. The setup learns what the trace shows."""
    method = setup.method
    if options.gradient and method.stochastic:
        raise ValueError(
            "`gradient=True` needs a deterministic objective for its line search. To follow a "
            "noisy gradient, use an Optax optimizer."
        )
    if method.batch_size % options.num_devices:
        raise ValueError(
            f"A batch of {method.batch_size} points does not split evenly among "
            f"{options.num_devices} devices. Set `popsize` to a multiple of that."
        )
    named = function | {"constraints": options.constraints, "equalities": options.equalities}
    functions = objective.Functions(named, options.args, setup.space, method.stochastic)
    with sharding.automatic_axes():
        traced = functions.trace(gradient=options.gradient, jacobian=method.dims <= MAX_DENSE_DIMS)
    form = traced.form
    return setup.with_method(
        num_constraints=form.num_constraints,
        num_equalities=form.num_equalities,
        num_residuals=form.num_residuals,
        cost_of_gradient=form.cost_of_gradient(method.dims),
    ), traced


def run(
    search: Search,
    form: objective.Form,
    data: list[Data],
    options: RunOptions,
    report: Callable[[Search], dict[str, Any]],
) -> Search:
    """A `KeyboardInterrupt` gets the attributes that `report` makes of the search so far."""
    setup = search.setup.with_method(gradient=True) if form.with_gradient else search.setup
    search = search._replace(setup=setup)
    changing, outside_jit = _prepare(search, data, _Devices(options.mesh))
    search = Search(setup, *changing)
    advance, bar = loop.compiled(
        form, jax.tree.structure(search), options.chunk_size, options.mesh, bool(options.progress)
    )
    if is_traced(outside_jit):
        if options.max_seconds is not None or options.callback is not None:
            raise ValueError(
                "`max_seconds` and `callback` work only outside `jit`. Inside it, limit the "
                "search with `max_evals`."
            )
        return Search(setup, *advance(search, data, np.int32(MAX_EVALS))[0])

    data = [part._replace(arrays=list(map(jnp.asarray, part.arrays))) for part in data]
    pieces = Pieces(search, lambda search, steps: advance(search, data, np.int32(steps)), options)
    try:
        return pieces.run()
    except KeyboardInterrupt as error:
        attributes = report(pieces.paused(Status.INTERRUPTED))
        vars(error).update({name: unmapped(value) for name, value in attributes.items()})
        state = ", and the search in its `state`" * ("state" in attributes)
        error.add_note(f"The best point so far is in this exception's `result`{state}.")
        raise
    finally:
        if bar is not None:
            jax.effects_barrier()
            bar.close()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Devices:
    mesh: Mesh | None


@functools.partial(jax.jit, keep_unused=True)
@sharding.automatic
def _prepare(search: Search, data: list[Data], devices: _Devices) -> tuple[tuple, jax.Array]:
    """Seats the descent, and maps and places the state as the loop will return it.

    Otherwise the second piece would compile again. The constant is a tracer only under `jit`.
    """
    seats = scheduler.seat_newcomers(search.setup.method, search.seats, search.context)
    changing = mapped_like(search._replace(seats=seats)[1:], (search.setup, data))
    if devices.mesh is not None:
        changing = jax.lax.with_sharding_constraint(
            changing, NamedSharding(sharding.auto(devices.mesh), PartitionSpec())
        )
    return changing, jnp.array(True)
