"""Snapshots of a search, in buffers of a fixed size."""

import jax
import jax.numpy as jnp

from fracax.solver.search.result import History
from fracax.solver.search.setup import Setup


def blank(setup: Setup) -> History:
    slots, batch, space = setup.history, setup.method.batch_size, setup.space
    return History(
        nfev=jnp.zeros(slots, jnp.int32),
        fun=jnp.full(slots, jnp.nan, float),
        x=jnp.full((slots, space.dims), jnp.nan, space.dtype),
        points=jnp.full((slots, batch, space.dims), jnp.nan, space.dtype),
        on_orbit=jnp.zeros((slots, batch), bool),
    )


def record(
    history: History, setup: Setup, nit: jax.Array, snapshot: History, running: jax.Array
) -> History:
    """Writes the fields of `snapshot` that are not `None`, over any earlier ones in its slot."""
    last = _filled(history) - int(snapshot.points is None)
    slot = jnp.where(running, jnp.minimum(_slot(setup, nit), last), setup.history)
    return jax.tree.map(
        lambda buffer, new: buffer if new is None else buffer.at[slot].set(new, mode="drop"),
        history,
        snapshot,
    )


def make_room(history: History, setup: Setup, nit: jax.Array) -> History:
    """After the budget has grown, thins the snapshots to as many as it would have left by now."""
    filled, slots = _filled(history), jnp.arange(setup.history, dtype=jnp.int32)
    kept = jnp.minimum(filled, _slot(setup, nit) + 1)
    stride = (filled - 1).astype(float) / jnp.maximum(kept - 1, 1).astype(float)
    source = filled - 1 - jnp.round((kept - 1 - slots).astype(float) * stride).astype(jnp.int32)
    source = jnp.where(slots < kept, source, setup.history)
    return jax.tree.map(
        lambda old, empty: jnp.concatenate([old, empty[:1]])[source], history, blank(setup)
    )


def _filled(history: History) -> jax.Array:
    return jnp.sum(history.nfev > 0, dtype=jnp.int32)


def _slot(setup: Setup, nit: jax.Array) -> jax.Array:
    """Slots are spaced evenly in the logarithm of the iteration.

    A search changes most at first, and one that stops far short of its budget still fills many.
    """
    last = jnp.maximum(setup.max_evals // setup.method.batch_size, 2)
    progress = jnp.log(jnp.maximum(nit, 1).astype(float)) / jnp.log(last.astype(float))
    slot = jnp.ceil((setup.history - 1) * jnp.minimum(progress, 1)).astype(jnp.int32)
    return jnp.minimum(jnp.where(last <= setup.history, setup.history - 1, slot), nit - 1)
