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
from fracax.solver.methods.adaptive.descent.bfgs import MAX_DENSE_DIMS
from fracax.solver.numerics import sharding
from fracax.solver.numerics.batching import mapped_like, unmapped
from fracax.solver.numerics.derivatives import without_derivative
from fracax.solver.numerics.program import Data
from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem import objective
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions
from fracax.solver.search.running import loop
from fracax.solver.search.running.pieces import Pieces
from fracax.solver.search.setup import MAX_EVALS, Setup
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status

NO_DERIVATIVE = (
    "The result of a search has no derivative. Apply `jax.lax.stop_gradient` to the result, or to "
    "the search's inputs. The minimum's own derivative is that of `fun(stop_gradient(result.x))`."
)


def trace(setup: Setup, fun: Callable, options: RunOptions) -> tuple[objective.Form, list[Data]]:
    if options.gradient and setup.method.stochastic:
        raise ValueError(
            "`gradient=True` needs a deterministic objective for its line search. To follow a "
            "noisy gradient, use an Optax optimizer."
        )
    size = setup.method.batch_size
    if options.mesh is not None and size % options.mesh.size:
        raise ValueError(
            f"A batch of {size} points does not split evenly among {options.mesh.size} devices. "
            "Set `popsize` to a multiple of that."
        )
    functions = {"fun": fun, "constraints": options.constraints, "equalities": options.equalities}
    with sharding.automatic_axes():
        return objective.trace(
            functions,
            options.args,
            setup.space,
            stochastic=setup.method.stochastic,
            gradient=options.gradient,
            jacobian=setup.method.dims <= MAX_DENSE_DIMS,
        )


def run(
    search: Search,
    form: objective.Form,
    data: list[Data],
    options: RunOptions,
    wrap: Callable[[Search], Any],
) -> Search:
    """A `KeyboardInterrupt` gets the `result` so far, and a `state`, which is `wrap(search)`."""
    if options.gradient:
        search = search._replace(setup=search.setup.with_method(gradient=True))
    changing = without_derivative(
        lambda inputs: _run(inputs[0], inputs[1], form, options, wrap)[1:],
        (search, data),
        NO_DERIVATIVE,
    )
    return Search(search.setup, *changing)


def _run(
    search: Search,
    data: list[Data],
    form: objective.Form,
    options: RunOptions,
    wrap: Callable[[Search], Any],
) -> Search:
    setup = search.setup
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
        search = pieces.paused(Status.INTERRUPTED)
        vars(error).update(result=unmapped(conclude(search)), state=unmapped(wrap(search)))
        error.add_note(
            "The best point so far is in this exception's `result`, and the search in its `state`."
        )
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
