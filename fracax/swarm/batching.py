"""Decisions that all the problems under a `vmap` take together.

A batched condition makes `cond` run both arms and `while_loop` copy its whole state on every
iteration. A reduction over the mapped axis gives them a plain one.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from fracax.swarm.ranking import Tree, select


def _over_problems(reduce: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    @custom_vmap
    def reduced(x: jax.Array) -> jax.Array:
        return reduce(x)

    @reduced.def_vmap
    def rule(axis_size: int, in_batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
        return reduced(x), False

    return reduced


any_problem = _over_problems(jnp.any)
max_over_problems = _over_problems(jnp.max)


def when(condition: jax.Array, update: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Applies `update` where `condition` holds. It is computed only if some problem needs it."""
    return jax.lax.cond(
        any_problem(condition), lambda: select(condition, update(state), state), lambda: state
    )
