"""A NumPy loss, called from inside a compiled step."""

import dataclasses
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fracax.loss import misuse


@dataclasses.dataclass(eq=False)
class HostLoss:
    """Make one for all traces, since programs are told apart by the identity of their callback."""

    loss_fn: Callable[[Any, Any], Any]
    per_example: bool
    is_checked: bool = False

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
        wanted = np.broadcast_to(wanted, grid)
        if self.per_example and axes == 1 and not self.is_checked:
            examples = jax.tree.unflatten(treedef, [leaf[wanted] for leaf in leaves])
            if misuse.has_both_labels(*examples):
                misuse.refuse_batch_metric_on_host(self.loss_fn, *examples)
                self.is_checked = True
        losses = np.full(grid, np.nan, dtype)
        for index in map(tuple, np.argwhere(wanted)):
            # Copies, since solvers often write into their inputs.
            arguments = jax.tree.unflatten(treedef, [leaf[index].copy() for leaf in leaves])
            losses[index] = misuse.scalar(np.asarray(self._call(*arguments)), self.per_example)
        return losses

    def _call(self, output: Any, target: Any) -> Any:
        try:
            with misuse.naming_the_call(self.per_example):
                return self.loss_fn(output, target)
        except Exception as error:
            # JAX passes on only an exception's message, and would lose its cause and notes.
            raise RuntimeError(f"`loss_fn` raised:\n{traceback.format_exc()}") from error
