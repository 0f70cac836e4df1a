"""The books of a solve: its best point, what it has spent, and whether it stops."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm.options import Setup, first_batches
from fracax.swarm.ranking import Scored, argbest, beats, select, take, unscored
from fracax.swarm.result import Status


class Tally(NamedTuple):
    best: Scored
    breach: jax.Array  # The best point's largest violation, in the user's units.
    nfev: jax.Array
    njev: jax.Array
    nit: jax.Array
    last_gain: jax.Array  # What had been spent when `best` last changed.
    status: jax.Array

    @property
    def spent(self) -> jax.Array:
        return self.nfev + self.njev

    @property
    def running(self) -> jax.Array:
        return self.status == code(Status.RUNNING)


def code(status: Status) -> jax.Array:
    return jnp.int32(status.value)


def open_tally(setup: Setup, point: jax.Array, constrained: bool) -> Tally:
    status = jnp.where(setup.valid, code(Status.RUNNING), code(Status.INVALID_INPUT))
    zero = jnp.int32(0)
    return Tally(unscored(point, constrained), jnp.zeros([], float), zero, zero, zero, zero, status)


def score(
    points: jax.Array, values: jax.Array, constraints: jax.Array | None, units: jax.Array | None
) -> tuple[Scored, jax.Array]:
    """Makes a batch comparable. Also returns each point's largest violation in the user's units."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    if constraints is None or units is None:
        return Scored(points, values, None), jnp.zeros_like(values)
    excess = jnp.where(jnp.isnan(constraints), jnp.inf, jnp.maximum(constraints, 0))
    breach = excess.max(axis=0)
    violation = jnp.maximum(jnp.sum(excess / units[:, None], axis=0), jnp.finfo(float).tiny)
    # A feasible point with no value is of no use, so it must not beat those that have one.
    violation = jnp.where(breach > 0, violation, jnp.where(values < jnp.inf, 0, jnp.inf))
    return Scored(points, values, violation), breach


def charge(tally: Tally, **counts: int) -> Tally:
    """Adds to the named counters of a problem that is still running."""
    added: dict[str, Any] = {
        name: jnp.where(tally.running, getattr(tally, name) + n, getattr(tally, name))
        for name, n in counts.items()
    }
    return tally._replace(**added)


def count(tally: Tally, batch: Scored, breach: jax.Array) -> tuple[Tally, jax.Array]:
    """Adds a batch's evaluations. Also returns whether it held a new best point."""
    tally = charge(tally, nfev=len(batch.value))
    challenger, breach = take((batch, breach), argbest(batch))
    improved = beats(challenger, tally.best) & tally.running
    best, breach, last_gain = select(
        improved | (tally.nit == 0),
        (challenger, breach, tally.spent),
        (tally.best, tally.breach, tally.last_gain),
    )
    return tally._replace(best=best, breach=breach, last_gain=last_gain), improved


def batches_left(setup: Setup, tally: Tally) -> jax.Array:
    return jax.lax.div(setup.max_evals - tally.spent, jnp.int32(setup.method.batch_size))


def has_stalled(setup: Setup, tally: Tally) -> jax.Array:
    return tally.spent - tally.last_gain >= setup.stall_evals


def starts_are_done(setup: Setup, tally: Tally) -> jax.Array:
    """No stop comes before this, or the result could be worse than a starting point."""
    starts = setup.space.starts
    return tally.nit >= first_batches(setup.method, 0 if starts is None else starts.shape[1])


def judge(setup: Setup, tally: Tally, answer: Scored, breach: jax.Array) -> Tally:
    """Stops a running problem if there is a reason to, with the status that `answer` earns."""
    status = jnp.where(has_stalled(setup, tally), code(Status.STALLED), code(Status.BUDGET_SPENT))
    status = jnp.where(answer.value < jnp.inf, status, code(Status.NO_FINITE_VALUE))
    status = jnp.where(breach > 0, code(Status.INFEASIBLE), status)
    stops = has_stalled(setup, tally) | (batches_left(setup, tally) == 0)
    if setup.target is not None:
        reached = (answer.value <= setup.target) & (answer.value < jnp.inf) & (breach == 0)
        status, stops = jnp.where(reached, code(Status.TARGET_REACHED), status), stops | reached
    stops &= tally.running & starts_are_done(setup, tally)
    return tally._replace(status=jnp.where(stops, status, tally.status))
