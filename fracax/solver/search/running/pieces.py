"""Runs the compiled loop in pieces, between which the user can stop it.

Where the pieces end has no effect on the search.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from fracax.solver.numerics.batching import unmapped
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions
from fracax.solver.search.running import interrupts
from fracax.solver.search.setup import MAX_EVALS
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status

_PIECE_SECONDS, _LONGEST_PIECE = 0.2, 1.0
RACE_SHARE = 1 / 9


class Pieces:
    def __init__(
        self,
        search: Search,
        advance: Callable[[Search, int], tuple[tuple, jax.Array]],
        options: RunOptions,
    ):
        self._search, self._advance, self._options = search, advance, options
        self._overhead, self._was_stopped = 0.0, False

    def paused(self, reason: Status) -> Search:
        search = self._search
        return search._replace(status=jnp.where(search.running, reason.code, search.status))

    def run(self) -> Search:
        self._step(0)  # Compiles.
        # Every piece copies the state, and repeats what the objective does before it reads `x`.
        start = time.perf_counter()
        self._step(0)
        self._overhead = time.perf_counter() - start
        seconds = self._options.max_seconds
        if seconds is None:
            return self._until(math.inf)
        if not self._search.setup.method.stochastic:
            return self._until(seconds)
        search = self._until(seconds * (1 - RACE_SHARE))
        return search if self._was_stopped else self._measure(search)

    def _until(self, seconds: float) -> Search:
        callback, steps, total = self._options.callback, self._search.setup.first_batches, 0
        length = max(_PIECE_SECONDS, min(10 * self._overhead, _LONGEST_PIECE), 2 * self._overhead)
        start, least_pace = time.perf_counter(), 0.0
        with interrupts.deferred() as was_pressed:
            while True:
                before = time.perf_counter()
                running = self._step(steps)
                taken = time.perf_counter() - before
                pace = max(max(taken - self._overhead, taken / 4) / steps, least_pace)
                if self._search.setup.method.gradient and not total:
                    least_pace = pace  # A piece of single points says nothing about batches.
                total += steps
                stop = callback is not None and bool(callback(unmapped(conclude(self._search))))
                late = time.perf_counter() - start - seconds
                pace, late, length, self._was_stopped, pressed = self._agree(
                    pace, late, length, stop, was_pressed()
                )
                if pressed:
                    raise KeyboardInterrupt
                if not running:
                    return self._search
                if self._was_stopped or late >= 0:
                    return self.paused(
                        Status.INTERRUPTED if self._was_stopped else Status.OUT_OF_TIME
                    )
                most = MAX_EVALS if callback is None else total
                steps = max(1, min(int(min(length, -late) / pace), most))

    def _measure(self, paused: Search) -> Search:
        """A random objective's search races for its answer when it has stalled, and then stops."""
        setup = paused.setup
        stalled = dataclasses.replace(setup, stall_evals=0 * setup.stall_evals)
        self._search = paused._replace(setup=stalled)
        try:
            status = self._until(math.inf).status
        finally:
            self._search = self._search._replace(setup=setup)
        is_paused = paused.running & (status == Status.STALLED.code)
        return self._search._replace(status=jnp.where(is_paused, Status.OUT_OF_TIME.code, status))

    def _step(self, steps: int) -> bool:
        changing, running = self._advance(self._search, steps)
        self._search = Search(self._search.setup, *changing)
        return bool(running)

    def _agree(self, *numbers: float) -> Any:
        """The processes of a mesh must end their pieces together, so all take the largest."""
        mesh = self._options.mesh
        if mesh is None or not mesh.is_multi_process:
            return numbers
        return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(axis=0)
