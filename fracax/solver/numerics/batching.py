"""Decisions that all the problems under a `vmap` take together.

A batched condition makes `cond` run both arms and `while_loop` copy its whole state on every
iteration. A reduction over the mapped axis gives them a plain one.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from fracax.solver.numerics.trees import Tree, is_traced, select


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
    return if_any(condition, lambda state: undo_unless(condition, update(state), state), state)


def if_any(condition: jax.Array, update: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Applies `update` to every problem, if `condition` holds for one."""
    # A loop of one turn or none works in place, where a `cond` would copy the state.
    return jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.array(False), update(carry[1])),
        (any_problem(condition), state),
    )[1]


@custom_vmap
def undo_unless(condition: jax.Array, new: Tree, old: Tree) -> Tree:
    """For use under `if_any`. A lone problem has met the condition, so it pays for no selection."""
    return new


@undo_unless.def_vmap
def _undo_rule(size: int, is_mapped: list, *inputs: Any) -> tuple[Any, Any]:
    axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(is_mapped))
    chosen = jax.vmap(select, axes, axis_size=size)(*inputs)
    return chosen, jax.tree.map(lambda _: True, chosen)


@custom_vmap
def mapped_like(tree: Tree, other: Any) -> Tree:
    """Gives every leaf each mapped axis that either argument has, as a loop over them would."""
    return tree


@mapped_like.def_vmap
def _mapped_like_rule(size: int, is_mapped: list, tree: Any, other: Any) -> tuple[Any, Any]:
    def spread(leaf: jax.Array, has_axis: bool) -> jax.Array:
        return leaf if has_axis else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))

    tree = mapped_like(jax.tree.map(spread, tree, is_mapped[0]), other)
    return tree, jax.tree.map(lambda _: True, tree)


def unmapped(tree: Tree) -> Tree:
    """The arrays behind a `vmap` outside `jit`, with their mapped axes in front."""
    return _strip(mapped_like(tree, ())) if is_traced(tree) else tree


@custom_vmap
def _strip(tree: Tree) -> Tree:
    return tree


@_strip.def_vmap
def _strip_rule(size: int, is_mapped: list, tree: Any) -> tuple[Any, Any]:
    return _strip(tree), jax.tree.map(lambda _: False, tree)
