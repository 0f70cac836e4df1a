"""A batch of outputs as rows of numbers, with its targets and weights."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fracax.solver.problem.arrays import as_arrays, namespace
from fracax.solver.problem.layout import Layout

# The user's loss as traced. It takes all rows, a mask of those whose loss is wanted, and the
# targets' leaves, and returns one array.
LossFn = Callable[..., list[jax.Array]]
# The most numbers that the probes hold at once.
_CHUNK_NUMBERS = 2**24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    rows: jax.Array  # (examples, dims), in at least float32.
    targets: Any
    weights: jax.Array
    layout: Layout = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, outputs: Any, targets: Any, weights: Any) -> "Batch":
        """From what `check` returns."""
        leaves = jax.tree.leaves(outputs)
        dtype = jnp.float64 if any(leaf.dtype == jnp.float64 for leaf in leaves) else jnp.float32
        rows = [jax.vmap(jnp.ravel)(leaf).astype(dtype) for leaf in leaves]
        weights = jnp.ones_like(rows[0][:, 0]) if weights is None else weights.astype(dtype)
        weights = jnp.where(weights >= 0, weights, jnp.nan)
        return cls(jnp.concatenate(rows, axis=1), targets, weights, Layout.of(outputs, 1))

    @property
    def counted(self) -> jax.Array:
        return self.weights != 0

    def only(self, wanted: jax.Array) -> "Batch":
        """With the other examples as padding, which a loss on the host skips."""
        return dataclasses.replace(self, weights=jnp.where(wanted, self.weights, 0))

    def mean(self, values: jax.Array) -> jax.Array:
        """Weighted, of a value for each example. Whatever the padding holds is left out."""
        total = self.weights.sum()
        shares = self.weights / jnp.where(total == 0, 1, total)
        return jnp.sum(jnp.where(self.counted, values, 0) * shares)

    def target_numbers(self) -> jax.Array:
        """All the real numbers in each example's target, as a row."""
        leaves = [leaf.astype(self.rows.dtype) for leaf in self._target_leaves()]
        return jnp.concatenate([self.rows[:, :0], *leaves], axis=1)

    def target_rows(self) -> jax.Array | None:
        """The targets as rows like the outputs', if each leaf has as many numbers."""
        sizes = [leaf.shape[1] for leaf in self._target_leaves()]
        return self.target_numbers() if sizes == list(map(math.prod, self.layout.shapes)) else None

    def class_labels(self) -> jax.Array | None:
        """The targets, if they are integers with a place for each row of the outputs' last axis."""
        labels, (shape, *others) = self.targets, self.layout.shapes
        is_whole = isinstance(labels, jax.Array) and jnp.issubdtype(labels.dtype, jnp.integer)
        fits = is_whole and labels.shape[1:] in (shape[:-1], (*shape[:-1], 1))
        return labels if fits and not others else None

    def _target_leaves(self) -> list[jax.Array]:
        return [
            jax.vmap(jnp.ravel)(leaf)
            for leaf in jax.tree.leaves(self.targets)
            if any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
        ]

    def blocks(self, most: int) -> tuple[int, np.ndarray]:
        """The size of at most `most` blocks of neighbouring columns, and a mask for each."""
        size = math.ceil(self.layout.dims / most)
        owners = np.arange(self.layout.dims) // size
        return size, (owners == np.unique(owners)[:, None]).astype(self.rows.dtype)

    def losses(self, loss_fn: LossFn, rows: jax.Array) -> jax.Array:
        """Each example's loss, had the outputs been `rows`."""
        return loss_fn(rows, self.counted, *jax.tree.leaves(self.targets))[0]

    def probe(self, loss_fn: LossFn, steps: jax.Array, ways: ArrayLike) -> jax.Array:
        """The losses at `rows + steps * way`, a row for each way and a column for each example."""
        return self.map(
            lambda way: self.losses(loss_fn, self.rows + steps * way[None]), jnp.asarray(ways)
        )

    def map(self, function: Callable[[Any], jax.Array], probes: Any, copies: int = 1) -> jax.Array:
        """`vmap` over the leading axis, in chunks if so many `copies` of the batch are large."""
        chunk = max(1, _CHUNK_NUMBERS // (copies * self.rows.size))
        if chunk >= len(jax.tree.leaves(probes)[0]):
            return jax.vmap(function)(probes)
        return jax.lax.map(function, probes, batch_size=chunk)


def check(outputs: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Returns the three as arrays that agree on the number of examples."""
    outputs, targets = _arrays("outputs", outputs), _arrays("targets", targets)
    leaves = jax.tree.leaves(outputs)
    if not leaves or any(leaf.ndim == 0 or leaf.size == 0 for leaf in leaves):
        raise ValueError("`outputs` needs a leading axis of examples, and must not be empty.")
    if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
        raise TypeError("`outputs` must be floats. Take any `argmax` inside `loss_fn`.")
    count = len(leaves[0])
    for name, tree in {"outputs": outputs, "targets": targets}.items():
        for path, leaf in jax.tree.leaves_with_path(tree):
            if leaf.shape[:1] != (count,):
                raise ValueError(
                    f"`{name}{jax.tree_util.keystr(path)}` has shape {leaf.shape}, but the batch "
                    f"has {count} examples on its leading axis."
                )
    if weights is not None:
        weights = _arrays("weights", weights)
        if getattr(weights, "shape", None) != (count,):
            raise ValueError(
                f"`weights` needs one number for each of the {count} examples, but has shape "
                f"{np.shape(weights)}. For class weights, pass `class_weights[labels]`."
            )
        if namespace(weights) is np and not np.all(
            np.isfinite(weights) & np.greater_equal(weights, 0)
        ):
            raise ValueError("`weights` must be finite and not negative.")
    return outputs, targets, weights


def fold(axes: tuple[int, ...], outputs: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Makes an example of each position along `axes`. A weight may be for either."""
    outputs, targets = _arrays("outputs", outputs), _arrays("targets", targets)
    leaves = jax.tree.leaves(outputs)
    if not leaves or leaves[0].ndim <= max(axes):
        shapes = [leaf.shape for leaf in leaves]
        raise ValueError(f"`independent_axes` has axis {max(axes)}, but `outputs` is {shapes}.")
    axes = (0, *axes)
    positions = tuple(leaves[0].shape[axis] for axis in axes)

    def folded(name: str, path: Any, leaf: Any) -> Any:
        if leaf.ndim <= max(axes) or tuple(leaf.shape[axis] for axis in axes) != positions:
            raise ValueError(
                f"`{name}{jax.tree_util.keystr(path)}` has shape {leaf.shape}, but with "
                f"`independent_axes` its axes {axes} must have the sizes {positions}."
            )
        leaf = leaf.transpose(*axes, *(axis for axis in range(leaf.ndim) if axis not in axes))
        return leaf.reshape(math.prod(positions), *leaf.shape[len(axes) :])

    if weights is not None:
        weights = _arrays("weights", weights)
        if np.shape(weights) not in (positions, positions[:1]):
            raise ValueError(
                f"`weights` must have shape {positions[:1]} or {positions}, a number for each "
                f"example or position, but has shape {np.shape(weights)}."
            )
        weights = weights.reshape(-1).repeat(math.prod(positions) // weights.size)
    return (
        jax.tree.map_with_path(functools.partial(folded, "outputs"), outputs),
        jax.tree.map_with_path(functools.partial(folded, "targets"), targets),
        weights,
    )


def _arrays(name: str, tree: Any) -> Any:
    """JAX's arrays stay on their devices."""
    is_ready = all(isinstance(leaf, jax.Array) and leaf.ndim for leaf in jax.tree.leaves(tree))
    return tree if is_ready else as_arrays(name, tree)
