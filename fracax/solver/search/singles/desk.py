"""Who proposes each point, and when a batch is complete.

On a short budget the Gaussian process proposes first. After it, points come from the pending batch.
While that waits for its last values, the process finds work for whoever asks.
"""

import copy
import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from fracax.solver.methods.adaptive.surrogate import process, proposals
from fracax.solver.search.portable import in_python, to_numpy
from fracax.solver.search.singles import steps
from fracax.solver.search.singles.limits import Limits
from fracax.solver.search.singles.record import Record, identity
from fracax.solver.search.state import Search
from fracax.solver.search.status import Status, is_running

_MOST_IDLE_BATCHES = 2000  # In a row, with no point that is new.
_RECALL = 4096  # The process chooses its rows from this many of the latest, and the best.
_FREE, _OUT, _NO_LANE = -1, -2, -1


class Ticket(NamedTuple):
    point: np.ndarray
    lane: int  # Its place in the pending batch.


class Desk:
    """It changes in place, and computes in float64 on the CPU."""

    def __init__(self, search: Search):
        setup = search.setup
        with in_python():
            self.search = jax.device_put(search)
            self.batch = np.asarray(steps.pending(self.search))
            self.fit = process.Fit.new(setup.space.dims)
        self.seed = np.array(search.seed)[::-1].copy()
        self.record = Record(setup.method.num_constraints, float(setup.equality_tol))
        self.tickets: list[Ticket] = []
        self.lanes = [_FREE] * len(self.batch)  # Or an index into the record.
        self.absorbed = 0  # How much of the record the search has seen.
        self.earlier = int(search.counters.spent)
        self.is_modelling = self.earlier == 0
        self.reopened = 0  # The record's length when the budget was last raised.
        self._idle_batches = 0
        self.limits = Limits.of(setup)

    def __copy__(self) -> "Desk":
        other = object.__new__(Desk)
        vars(other).update(vars(self))
        other.record = copy.copy(self.record)
        other.tickets, other.lanes = self.tickets.copy(), self.lanes.copy()
        return other

    def __getstate__(self) -> dict[str, Any]:
        """JAX would read its own float64 arrays back as float32."""
        return vars(self) | to_numpy({"search": self.search, "fit": self.fit})

    @property
    def spent(self) -> int:
        return self.earlier + len(self.record)

    @property
    def is_done(self) -> bool:
        limits, record = self.limits, self.record
        if limits.is_random or not record:
            return not is_running(np.asarray(self.search.status))
        violation, value = record.scores[record.best]
        is_met = limits.target is not None and violation == 0 and value <= limits.target
        may_stop = len(record) >= len(limits.starts)
        is_over = self.spent >= limits.budget or self._is_exhausted
        return is_over or (may_stop and (is_met or self._has_stalled))

    @property
    def _has_stalled(self) -> bool:
        return (
            len(self.record) - max(self.record.best + 1, self.reopened) >= self.limits.stall_evals
        )

    @property
    def _is_exhausted(self) -> bool:
        return (
            self.record.num_distinct >= self.limits.size or self._idle_batches >= _MOST_IDLE_BATCHES
        )

    def lend(self) -> np.ndarray | None:
        """The next point to evaluate. `None` if there is none until some value has been told."""
        lent = self.spent + len(self.tickets)
        if self.is_done or lent >= self.limits.budget:
            return None
        ticket = (self._open() if self.is_modelling else None) or self._from_batch()
        if ticket is None and not self.is_done and lent < self.limits.filling:
            ticket = self._from_model()
        if ticket is None:
            return None
        self.tickets.append(ticket)
        return ticket.point

    def lend_batch(self) -> None:
        """The rest of the pending batch, repeated points included."""
        if min(self.lanes) >= 0:
            self._advance()
        room = 0 if self.is_done else self.limits.budget - self.spent - len(self.tickets)
        for lane in [lane for lane, use in enumerate(self.lanes) if use == _FREE][:room]:
            self.lanes[lane] = _OUT
            self.tickets.append(Ticket(self.batch[lane], lane))
        self.is_modelling = False

    def find(self, row: np.ndarray) -> Ticket | None:
        """A point that is out, from what the user saw of it. That may have been through JAX."""
        for dtype in (self.batch.dtype, np.dtype(np.float32)):
            for ticket in self.tickets:
                if np.array_equal(ticket.point[1].astype(dtype), row):
                    return ticket
        return None

    def tell(self, point: np.ndarray, outputs: np.ndarray) -> None:
        """`point` is one that was lent, or one from before a crash."""
        if own := [index for index, ticket in enumerate(self.tickets) if ticket.point is point]:
            lane = self.tickets.pop(own[0]).lane
        else:
            free = (lane for lane, use in enumerate(self.lanes) if use == _FREE)
            lane = next((i for i in free if np.array_equal(self.batch[i], point)), _NO_LANE)
        if lane != _NO_LANE:
            self.lanes[lane] = len(self.record)
        self.record.add(point, outputs)
        self._idle_batches = 0
        # A random objective's search says by itself when it is done.
        if self.limits.is_random and min(self.lanes) >= 0:
            self._advance()

    def recall(self) -> None:
        """Forgets the points that are out. Those of the batch will be lent again."""
        self.tickets, self.lanes = [], [max(lane, _FREE) for lane in self.lanes]

    def extend(self, extended: Search) -> None:
        """Goes on from the settled search, under its new limits."""
        self.search, self.reopened = extended, len(self.record)
        self.limits = Limits.of(extended.setup)

    def adopt(self, tickets: list[Ticket]) -> None:
        """Awaits the points that another desk has lent."""
        self.tickets += [Ticket(ticket.point, _NO_LANE) for ticket in tickets]

    def hurry(self) -> None:
        """A random objective's search races for its answer when it has stalled, and then stops."""
        setup = self.search.setup
        self.search = self.search._replace(
            setup=dataclasses.replace(setup, stall_evals=np.int32(0))
        )
        self.limits = self.limits._replace(opening=0, filling=0)

    def settled(self) -> Search:
        """The search with all that has been told, in NumPy arrays."""
        with in_python():
            search = self._absorb(self._catch_up(), [index for index in self.lanes if index >= 0])
            search = self._counted(search, self.spent)
            if not self.limits.is_random and self.record:
                search = with_status(search, Status.RUNNING)
                if self.is_done:
                    search = steps.stop(search, self._has_stalled, self._is_exhausted)
            return to_numpy(search)

    def _open(self) -> Ticket | None:
        """The model's own stretch, which begins with the user's points."""
        lent = len(self.record) + len(self.tickets)
        if lent < self.limits.opening:
            starts = (
                Ticket(point, _NO_LANE) for point in self.limits.starts if self._is_new(point)
            )
            if ticket := next(starts, None) or self._from_model():
                return ticket
        self.is_modelling = False
        is_untouched = self.search.counters.nit == 0 and set(self.lanes) == {_FREE}
        if self.limits.opening and self.record and is_untouched:
            with in_python():
                self.search = steps.hand_over(self._catch_up(), self._table())
                self.batch = np.asarray(steps.pending(self.search))
        return None

    def _from_batch(self) -> Ticket | None:
        while not self.is_done:
            for lane, point in enumerate(self.batch):
                if self.lanes[lane] != _FREE:
                    continue
                if self.limits.is_random or self._is_new(point):
                    self.lanes[lane] = _OUT
                    return Ticket(point, lane)
                if (index := self.record.find(point)) is not None:
                    self.lanes[lane] = index
            if min(self.lanes) < 0:
                return None
            self._idle_batches += 1
            self._advance()
        return None

    def _from_model(self) -> Ticket | None:
        with in_python():
            points, self.fit, self.seed = steps.suggest(
                self.search.setup.space, self._table(), self.fit, self.seed
            )
        return next((Ticket(p, _NO_LANE) for p in np.asarray(points) if self._is_new(p)), None)

    def _is_new(self, point: np.ndarray) -> bool:
        if self.record.find(point) is not None:
            return False
        wanted = identity(point[1])
        return all(identity(ticket.point[1]) != wanted for ticket in self.tickets)

    def _table(self) -> proposals.Table:
        record, first = self.record, max(0, len(self.record) - _RECALL)
        indices = [record.best] * (record.best < first) + list(range(first, len(record)))
        violations, values = np.reshape([record.scores[i] for i in indices], (-1, 2)).T
        points = [record.points[i] for i in indices] + [ticket.point for ticket in self.tickets]
        rows = np.array(points, self.batch.dtype).reshape(-1, *self.batch.shape[1:])[:, 0]
        known, running = np.split(rows, [len(indices)])
        return proposals.tabulate(known, values, violations, running)

    def _advance(self) -> None:
        count, outputs = len(self.lanes), np.array([self.record.outputs[i] for i in self.lanes])
        spent = self.spent + len(self.tickets)  # A race must leave room for what is still out.
        with in_python():
            search = self._counted(self._catch_up(), spent - count)
            changing, batch = steps.advance(search, outputs)
        self.search, self.batch = Search(search.setup, *changing), np.asarray(batch)
        self.lanes = [_FREE] * count
        if not self.limits.is_random:
            self.search = with_status(self.search, Status.RUNNING)

    def _catch_up(self) -> Search:
        """Shows the search the new points that belong to no batch."""
        extras = sorted(set(range(self.absorbed, len(self.record))) - set(self.lanes))
        self.search, self.absorbed = self._absorb(self.search, extras), len(self.record)
        return self.search

    def _absorb(self, search: Search, indices: list[int]) -> Search:
        size = len(self.lanes)
        for first in range(0, len(indices), size):
            block = np.resize(indices[first : first + size], size)
            points = np.array([self.record.points[i][0] for i in block])
            search = steps.absorb(search, points, np.array([self.record.outputs[i] for i in block]))
        return search

    def _counted(self, search: Search, spent: int) -> Search:
        """A point that was already known costs nothing."""
        nfev: Any = np.array(max(spent, 0) - int(np.asarray(search.counters.njev)), np.int32)
        return search._replace(counters=search.counters._replace(nfev=nfev))


def with_status(search: Search, status: Status) -> Search:
    code: Any = np.array(status.code)
    return search._replace(status=code)
