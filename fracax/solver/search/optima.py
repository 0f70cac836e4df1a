"""What the archive says about the answer: its hits, and the optima beside it."""

import jax
import jax.numpy as jnp

from fracax.solver.search.result import Optima
from fracax.solver.search.state import Search


def summarize(
    search: Search, point: jax.Array, value: jax.Array, success: jax.Array
) -> tuple[jax.Array, Optima | None]:
    """The run that found the answer counts, wherever it began."""
    space, basins, count = search.setup.space, search.archive.basins, search.setup.method.optima
    if basins is None:
        return success.astype(jnp.int32), None
    is_same, is_hit = basins.compare(space, space.coordinates.snap(point).astype(float), value)
    hits = jnp.max(jnp.where(is_hit, basins.hits, 0)).astype(jnp.int32)
    hits = jnp.maximum(hits, success.astype(jnp.int32))
    if not count:
        return hits, None
    values = jnp.where(is_same, jnp.inf, basins.optimal_values)
    others = jnp.argsort(values)[: count - 1]
    is_found = values[others] < jnp.inf
    rows = jnp.vstack([point, space.confine(basins.points[:, others].astype(space.dtype)).T])
    rows = jnp.where(jnp.append(True, is_found)[:, None], space.coordinates.decode(rows), jnp.nan)
    other_hits = jnp.where(is_found, jnp.maximum(basins.hits[others], 1), 0).astype(jnp.int32)
    return hits, Optima(
        space.coordinates.layout.unflatten(rows),
        jnp.append(value, values[others]),
        jnp.append(hits, other_hits),
    )
