"""A NumPy loss, called from inside a compiled step."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fracax.loss import misuse


@dataclasses.dataclass(frozen=True)
class HostLoss:
    """Equal for the same function, so that tracing it again compiles nothing."""

    loss_fn: Callable[[Any, Any], Any]
    per_example: bool

    def traced(self, output: Any, target: Any, wanted: jax.Array) -> jax.Array:
        """Under any number of `vmap`s this is one call to the host."""
        result = jax.ShapeDtypeStruct((), jax.tree.leaves(output)[0].dtype)
        return jax.pure_callback(self, result, output, target, wanted, vmap_method="expand_dims")

    def __call__(self, outputs: Any, targets: Any, wanted: Any) -> np.ndarray:
        """The loss is NaN, with no call, for padding and for probes that are not needed."""
        leaves, treedef = jax.tree.flatten((outputs, targets))
        axes, dtype = np.ndim(wanted), leaves[0].dtype
        grid = np.broadcast_shapes(np.shape(wanted), *(leaf.shape[:axes] for leaf in leaves))
        leaves = [np.broadcast_to(leaf, grid + leaf.shape[axes:]) for leaf in leaves]
        losses = np.full(grid, np.nan, dtype)
        for index in map(tuple, np.argwhere(np.broadcast_to(wanted, grid))):
            # Copies, since solvers often write into their inputs.
            arguments = treedef.unflatten([leaf[index].copy() for leaf in leaves])
            with misuse.naming_the_call(self.per_example):
                value = self.loss_fn(*arguments)
            losses[index] = misuse.scalar(np.asarray(value), self.per_example)
        return losses
