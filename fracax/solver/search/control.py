"""Runs the compiled loop: whole under `jit`, and otherwise in pieces that the user can stop."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fracax.solver.methods import scheduler
from fracax.solver.numerics import sharding
from fracax.solver.numerics.batching import all_problems, mapped_like
from fracax.solver.numerics.derivatives import without_derivative
from fracax.solver.numerics.program import Data
from fracax.solver.numerics.trees import Tree, is_traced
from fracax.solver.problem import objective
from fracax.solver.search import interrupts, loop
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions
from fracax.solver.search.setup import MAX_EVALS, Setup
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status

NO_DERIVATIVE = (
    "The result of a search has no derivative. Apply `jax.lax.stop_gradient` to the result, or to "
    "the search's inputs. The minimum's own derivative is that of `fun(stop_gradient(result.x))`."
)
# How long a piece should take. Each copies the state, so a large one gets longer.
_PIECE_SECONDS, _LONGEST_PIECE, _BYTES_A_SECOND = 0.2, 1.0, 2e8
_RACE_SHARE = 1 / 9


def trace(setup: Setup, fun: Callable, options: RunOptions) -> tuple[objective.Form, list[Data]]:
    if options.gradient and setup.stochastic:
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
            stochastic=setup.stochastic,
            gradient=options.gradient,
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
    pieces = _Pieces(search, lambda search, steps: advance(search, data, np.int32(steps)), options)
    try:
        return pieces.run()
    except KeyboardInterrupt as error:
        search = _paused(pieces.search, Status.INTERRUPTED)
        vars(error).update(result=_unmapped(conclude(search)), state=_unmapped(wrap(search)))
        error.add_note(
            "The best point so far is in this exception's `result`, and the search in its `state`."
        )
        raise
    finally:
        if bar is not None:
            jax.effects_barrier()
            bar.close()


class _Pieces:
    """Where the pieces end has no effect on the search."""

    def __init__(self, search: Search, advance: Callable, options: RunOptions):
        self.search, self._advance, self._options = search, advance, options
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(search))
        self._seconds = min(max(_PIECE_SECONDS, size / _BYTES_A_SECOND), _LONGEST_PIECE)

    def run(self) -> Search:
        setup, limit = self.search.setup, self._options.max_seconds
        if limit is None:
            return self._until(math.inf)
        self._step(0)  # Compiles.
        search = self._until(limit * (1 - _RACE_SHARE * setup.stochastic))
        if not setup.stochastic or self._was_stopped:
            return search
        # A search that has stalled measures its answer, and then stops.
        self.search = search._replace(
            setup=dataclasses.replace(setup, stall_evals=0 * setup.stall_evals)
        )
        try:
            measured = self._until(math.inf)
        finally:
            self.search = self.search._replace(setup=setup)
        is_paused = search.running & (measured.status == Status.STALLED.code)
        status = jnp.where(is_paused, Status.OUT_OF_TIME.code, measured.status)
        return measured._replace(setup=setup, status=status)

    def _until(self, limit: float) -> Search:
        callback, steps, total = self._options.callback, self.search.setup.first_batches, 0
        start = before = time.perf_counter()
        with interrupts.deferred() as was_pressed:
            while True:
                running = self._step(steps)
                wish = callback is not None and bool(callback(_unmapped(conclude(self.search))))
                now, total = time.perf_counter(), total + steps
                pace, left, before = (now - before) / steps, limit - (now - start), now
                pace, left, self._was_stopped, pressed = self._agree(
                    pace, left, wish, was_pressed()
                )
                if pressed:
                    raise KeyboardInterrupt
                if not running:
                    return self.search
                if self._was_stopped or left <= 0:
                    reason = Status.INTERRUPTED if self._was_stopped else Status.OUT_OF_TIME
                    return _paused(self.search, reason)
                most = MAX_EVALS if callback is None else total
                steps = max(1, min(int(min(self._seconds, left) / pace), most))

    def _step(self, steps: int) -> bool:
        changing, running = self._advance(self.search, steps)
        self.search = Search(self.search.setup, *changing)
        return bool(running)

    def _agree(self, pace: float, left: float, *stops: bool) -> Any:
        """The processes of a mesh must end their pieces together."""
        mesh = self._options.mesh
        if mesh is None or not mesh.is_multi_process:
            return pace, left, *stops
        rows = multihost_utils.process_allgather(np.array([pace, -left, *stops], np.float32)).max(
            axis=0
        )
        return rows[0], -rows[1], *rows[2:]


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


def _paused(search: Search, reason: Status) -> Search:
    return search._replace(status=jnp.where(search.running, reason.code, search.status))


def _unmapped(tree: Tree) -> Tree:
    """Under `vmap`, for all the problems."""
    return all_problems(mapped_like(tree, ())) if is_traced(tree) else tree
