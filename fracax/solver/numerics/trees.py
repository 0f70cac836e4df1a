"""Array operations over every leaf of a pytree."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

Tree = TypeVar("Tree")

select = optax.tree.where


def take(batch: Tree, index: Any) -> Tree:
    """Indexes the last axis of every leaf, with a slice or an index that is in range."""
    if isinstance(index, jax.Array):
        return jax.tree.map(lambda x: jnp.take(x, index, axis=-1, mode="clip"), batch)
    return jax.tree.map(lambda x: x[..., index], batch)


def is_traced(tree: Any) -> bool:
    kinds = set(map(type, jax.tree.leaves(tree)))
    return any(issubclass(kind, jax.core.Tracer) for kind in kinds)
