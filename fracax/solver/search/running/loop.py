"""The compiled loop."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from fracax.solver.numerics import sharding
from fracax.solver.numerics.batching import any_problem, max_over_problems
from fracax.solver.numerics.packing import packed_while_loop
from fracax.solver.numerics.program import MAX_COMPILED, Data
from fracax.solver.problem.objective import Form, Objective
from fracax.solver.search import step
from fracax.solver.search.running.progress import Bar
from fracax.solver.search.state import Search


class Loop(NamedTuple):
    # Takes a search, the objective's data and a limit on steps. Returns the search's fields but for
    # its setup, and whether any problem is still running.
    advance: Callable[[Search, list[Data], Any], tuple[tuple, jax.Array]]
    bar: Bar | None


@functools.lru_cache(MAX_COMPILED)
def compiled(
    form: Form, structure: Any, chunk_size: int | None, mesh: Mesh | None, progress: bool
) -> Loop:
    """`structure` is the search's, so that the cache bounds the number of executables."""
    bar = Bar() if progress else None

    @jax.jit
    @sharding.automatic
    def advance(search: Search, data: list[Data], limit: jax.Array) -> tuple[tuple, jax.Array]:
        objective = Objective(form, data, search.setup.space, chunk_size, mesh)
        search = _loop(search, objective, form.with_gradient is not None, bar, limit)
        return search[1:], _is_running(search)

    return Loop(advance, bar)


def _loop(
    start: Search, objective: Objective, gradient: bool, bar: Bar | None, limit: jax.Array
) -> Search:
    setup = start.setup
    # Large arrays cost more to pack, and the adaptive method's branches would undo it.
    packs = not setup.method.adapt and setup.space.dims <= 128 and not setup.history

    def repeat(
        goes_on: Callable, move: Callable, search: Search, steps: jax.Array, packed: bool = False
    ) -> tuple[Search, jax.Array]:
        # The setup never changes, so it stays out of the carry.
        def body(carry: tuple) -> tuple:
            search, steps = move(Search(setup, *carry[0]), carry[1])
            return search[1:], steps

        changing, steps = (packed_while_loop if packed else jax.lax.while_loop)(
            lambda carry: goes_on(Search(setup, *carry[0])) & (carry[1] < limit),
            body,
            (search[1:], steps),
        )
        return Search(setup, *changing), steps

    def counted(before: Search, after: Search, steps: jax.Array) -> tuple[Search, jax.Array]:
        if bar is not None:
            bar.report(before, after)
        return after, steps + 1

    def batch(search: Search, steps: jax.Array) -> tuple[Search, jax.Array]:
        return counted(search, step.advance(search, objective(search.pending, search.seed)), steps)

    def probe(search: Search, steps: jax.Array) -> tuple[Search, jax.Array]:
        return counted(search, step.advance_with_gradients(search, objective.with_gradients), steps)

    def probes_then_batches(search: Search, steps: jax.Array) -> tuple[Search, jax.Array]:
        """Under `vmap` the batches wait for every problem's probes, or each step would do both."""
        search, steps = repeat(step.wants_gradients, probe, search, steps)
        return repeat(_batch_is_next, batch, search, max_over_problems(steps), packs)

    if gradient:
        return repeat(_is_running, probes_then_batches, start, jnp.int32(0))[0]
    return repeat(_is_running, batch, start, jnp.int32(0), packs)[0]


def _is_running(search: Search) -> jax.Array:
    return any_problem(search.running)


def _batch_is_next(search: Search) -> jax.Array:
    return _is_running(search) & ~any_problem(step.wants_gradients(search))
