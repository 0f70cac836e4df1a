"""A `while_loop` that carries its small arrays in a few buffers.

XLA spends a kernel or two on every carried array, and its CPU runtime shares them out between
threads once more than eight are ready. On a small problem that can double an iteration's time.
"""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fracax.solver.numerics.trees import Tree

# A field of a record that `as_floats` packs: any number going in, and a JAX float coming out.
Number = Any


def packed_while_loop(
    condition: Callable[[Tree], jax.Array], body: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """Scalars of one dtype share a buffer, and so do vectors of one dtype."""
    leaves, treedef = jax.tree.flatten(carry)
    kinds = collections.defaultdict(list)
    for index, leaf in enumerate(leaves):
        kinds[(leaf.dtype, leaf.ndim) if leaf.ndim <= 1 else index].append(index)
    groups = list(kinds.values())

    def pack(tree: Tree) -> list[jax.Array]:
        current = jax.tree.leaves(tree)
        return [join([current[index] for index in group]) for group in groups]

    def unpack(buffers: list[jax.Array]) -> Tree:
        parts: dict[int, jax.Array] = {}
        for group, buffer in zip(groups, buffers, strict=True):
            parts.update(zip(group, _split(buffer, [leaves[i] for i in group]), strict=True))
        return jax.tree.unflatten(treedef, [parts[index] for index in range(len(leaves))])

    return unpack(
        jax.lax.while_loop(
            lambda b: condition(unpack(b)), lambda b: pack(body(unpack(b))), pack(carry)
        )
    )


def join(arrays: Sequence[jax.Array]) -> jax.Array:
    """Scalars, or vectors, of one dtype as one vector."""
    if len(arrays) == 1:
        return arrays[0]
    if arrays[0].ndim:
        return jnp.concatenate(arrays)
    # Selections fuse into one kernel, which a stack of many scalars does not.
    joined, slots = arrays[0], jnp.arange(len(arrays))
    for slot, scalar in enumerate(arrays[1:], 1):
        joined = jnp.where(slots == slot, scalar, joined)
    return joined


def as_floats(numbers: Sequence[Number]) -> jax.Array:
    """Scalars that cross a branch, as one vector: XLA would copy each of them on its own."""
    return join([jnp.asarray(number, float) for number in numbers])


def _split(buffer: jax.Array, like: list[jax.Array]) -> list[jax.Array]:
    if len(like) == 1:
        return [buffer]
    ends = itertools.accumulate(array.size for array in like)
    return [buffer[end - a.size : end].reshape(a.shape) for a, end in zip(like, ends, strict=True)]
