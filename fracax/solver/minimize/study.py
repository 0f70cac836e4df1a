"""Keeps the workers busy, and the user informed."""

import dataclasses
import itertools
import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax
import numpy as np

from fracax.solver.minimize.domain import Domain
from fracax.solver.minimize.journal import Journal
from fracax.solver.search.answer import conclude
from fracax.solver.search.options import RunOptions
from fracax.solver.search.portable import in_python, to_numpy
from fracax.solver.search.result import Result
from fracax.solver.search.running.pieces import RACE_SHARE
from fracax.solver.search.running.progress import load_tqdm
from fracax.solver.search.singles.desk import Desk, with_status
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status


@dataclasses.dataclass(frozen=True, repr=False)
class StudyResult(Result):
    """What `minimize` returns: a `Result` in Python's numbers, with every evaluation.

    Attributes:
        evaluations: A dict for each, in the order in which they ended, as `pandas.DataFrame` takes
            them. It has the parameters, or `x0`, `x1` and so on; `fun`, which is NaN where it
            failed; and under constraints `violation`. Those two gain a `_` if a parameter has
            their name.
    """

    evaluations: list[dict[str, Any]] = dataclasses.field(repr=False)


class Study:
    """`begin` makes a new search from the numbers of constraints and equalities."""

    def __init__(
        self,
        begin: Callable[..., Search],
        domain: Domain,
        journal: Journal | None,
        options: RunOptions,
    ):
        self._begin, self._domain, self._journal, self._options = begin, domain, journal, options
        self._desk = (journal and journal.open(begin)) or Desk(begin(0, 0))
        self._rows: list[dict[str, Any]] = []
        self._pause: Status | None = None
        self._error: Exception | None = None

    def run(self, executor: Executor, job: Callable, args: tuple, at_once: int) -> StudyResult:
        """An exception gets the `result` so far, once the points that were running have ended."""
        budget, done = self._desk.limits.budget, self._desk.spent
        bar = (
            load_tqdm()(total=budget, initial=done, unit="eval") if self._options.progress else None
        )
        try:
            self._loop(executor, job, args, at_once, bar)
            if self._error is not None:
                raise self._error
        except (Exception, KeyboardInterrupt) as error:
            self._pause = Status.INTERRUPTED
            vars(error).update(result=self.result())
            error.add_note("Every evaluation so far is in this exception's `result`.")
            raise
        finally:
            if bar is not None:
                bar.close()
            if self._journal is not None and self._desk.record:
                self._journal.save(self._desk)
        return self.result()

    def result(self) -> StudyResult:
        search, record = self._desk.settled(), self._desk.record
        was_hurried = self._pause == Status.OUT_OF_TIME and search.setup.method.stochastic
        if self._pause is not None and (was_hurried or not self._desk.is_done):
            search = with_status(search, self._pause)
        with in_python():
            plain = to_numpy(conclude(search))
        for index in range(len(self._rows), len(record)):
            row, outputs = self._domain.columns(record.points[index][1]), record.outputs[index]
            own = {"fun": float(outputs[0])}
            if len(outputs) > 1:
                own["violation"] = record.violation(outputs)
            self._rows.append(row | {name + "_" * (name in row): own[name] for name in own})
        fields = vars(
            jax.tree.map(np.ndarray.item, dataclasses.replace(plain, x=None, optima=None))
        )
        if plain.optima is not None:
            fields["optima"] = plain.optima._replace(x=self._domain.decode_rows(plain.optima.x))
        fields |= {"x": self._domain.decode(plain.x), "status": Status(fields["status"])}
        return StudyResult(**fields, evaluations=self._rows.copy())

    def _loop(self, executor: Executor, job: Callable, args: tuple, at_once: int, bar: Any) -> None:
        ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running: dict[Future, np.ndarray] = {}
        numbers, seconds = itertools.count(), self._options.max_seconds
        deadline = time.perf_counter() + (math.inf if seconds is None else seconds * self._share)
        while True:
            while len(running) < at_once and self._may_start(deadline):
                if (point := self._desk.lend()) is None:
                    break
                try:
                    future = executor.submit(
                        job, self._domain.decode(point[1]), args, next(numbers)
                    )
                except Exception as error:  # The pool is broken, but may still hold results.
                    self._error = error
                    break
                running[future] = point
                future.add_done_callback(ended.put)
            if not running:
                return
            future = ended.get()
            if self._take(running.pop(future), future):
                self._report(bar)

    @property
    def _share(self) -> float:
        return 1 - RACE_SHARE * self._desk.limits.is_random

    def _may_start(self, deadline: float) -> bool:
        is_random = self._desk.limits.is_random
        if self._pause is None and self._desk.record and time.perf_counter() >= deadline:
            self._pause = Status.OUT_OF_TIME
            if is_random:
                self._desk.hurry()
        is_racing = is_random and self._pause == Status.OUT_OF_TIME
        return self._error is None and (self._pause is None or is_racing)

    def _take(self, point: np.ndarray, future: Future) -> bool:
        """Whether the evaluation succeeded."""
        try:
            parts = future.result()
            self._fit_to(len(parts[1]), len(parts[2]))
        except Exception as error:
            # When a worker dies, every point that was running fails, and any may be the cause.
            self._error = self._error or error
            self._error.add_note(f"Failed while evaluating {self._domain.decode(point[1])!r}.")
            return False
        self._desk.tell(point, np.concatenate(parts))
        if self._journal is not None:
            self._journal.note(self._desk)
        return True

    def _fit_to(self, *counts: int) -> None:
        """Only the first evaluation shows how many constraints there are."""
        desk, method = self._desk, self._desk.search.setup.method
        if counts == (expected := (method.num_constraints, method.num_equalities)):
            return
        if desk.record:
            raise ValueError(
                f"There were {expected[0]} inequalities and {expected[1]} equalities, and now "
                f"there are {counts[0]} and {counts[1]}."
            )
        self._desk = Desk(self._begin(*counts))
        self._desk.adopt(desk.tickets)

    def _report(self, bar: Any) -> None:
        if bar is not None:
            violation, value = self._desk.record.scores[self._desk.record.best]
            bar.set_postfix(best=value if violation == 0 else math.inf, refresh=False)
            bar.update()
        callback = self._options.callback
        if callback is not None and self._error is None:
            try:
                if callback(self.result()):
                    self._pause = Status.INTERRUPTED
            except Exception as error:
                self._error = error
