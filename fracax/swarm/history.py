"""Snapshots of a search, in buffers of a fixed size."""

import jax
import jax.numpy as jnp

from fracax.swarm.options import Setup
from fracax.swarm.result import History
from fracax.swarm.tally import Tally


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
    history: History, setup: Setup, tally: Tally, snapshot: History, running: jax.Array
) -> History:
    """Writes the fields of `snapshot` that are not `None`, over any earlier one in the same slot.

    Slots are spaced evenly in the logarithm of the iteration, since a search changes most at
    first, and so that one which stops far short of its budget still fills many.
    """
    last = jnp.maximum(setup.max_evals // setup.method.batch_size, 2)
    progress = jnp.log(tally.nit.astype(float)) / jnp.log(last.astype(float))
    slot = jnp.ceil((setup.history - 1) * jnp.minimum(progress, 1)).astype(jnp.int32)
    slot = jnp.where(last <= setup.history, tally.nit - 1, jnp.minimum(slot, tally.nit - 1))
    slot = jnp.where(running, slot, setup.history)
    return jax.tree.map(
        lambda buffer, new: buffer if new is None else buffer.at[slot].set(new, mode="drop"),
        history,
        snapshot,
    )
