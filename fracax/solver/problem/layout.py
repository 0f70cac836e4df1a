"""Between the user's pytree and a flat vector."""

import dataclasses
import itertools
import math
import re
from typing import Any

import jax
import numpy as np

from fracax.solver.problem.arrays import Array, namespace


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure of `x`."""

    treedef: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: Any, batch_axes: int = 0) -> "Layout":
        leaves, treedef = jax.tree.flatten(tree)
        return cls(treedef, tuple(leaf.shape[batch_axes:] for leaf in leaves))

    @classmethod
    def of_bounds(cls, lower: Any, upper: Any) -> "Layout":
        """One bound may be a scalar where the other has an array or a subtree."""
        name, coarse, fine = "lower", lower, cls.of(upper)
        if cls.of(lower).treedef.num_nodes > fine.treedef.num_nodes:
            name, coarse, fine = "upper", upper, cls.of(lower)
        pairs = zip(fine.shapes, fine._leaves(name, coarse), strict=True)
        return cls(fine.treedef, tuple(shape or leaf.shape for shape, leaf in pairs))

    @property
    def dims(self) -> int:
        return sum(map(math.prod, self.shapes))

    def label(self, coordinate: int) -> str:
        """How the user would index that coordinate, such as `['w'][0, 2]`."""
        for path, shape in zip(self.paths(), self.shapes, strict=True):
            if coordinate < math.prod(shape):
                index = [int(i) for i in np.unravel_index(coordinate, shape)]
                return path + (str(index) if index else "")
            coordinate -= math.prod(shape)
        raise IndexError(coordinate)

    def name(self, coordinate: int) -> str:
        """The same for a table, such as `w[0, 2]`."""
        label = re.sub(r"\['(.*?)'\]", r".\1", self.label(coordinate))
        return label.removeprefix(".") if label.startswith(".") else f"x{label}"

    def flatten(self, name: str, tree: Any, batch: tuple[int, ...] = ()) -> Array:
        """Floats, `(*batch, dims)`. Without `batch`, a scalar stands for a leaf or a subtree."""
        leaves = self._leaves(name, tree)
        xp, flat = namespace(*leaves), []
        for index, (leaf, shape) in enumerate(zip(leaves, self.shapes, strict=True)):
            if leaf.shape != batch + shape and (batch or leaf.shape):
                raise ValueError(
                    f"`{name}{self.paths()[index]}` has shape {leaf.shape}, but the other "
                    f"arguments call for {batch + shape}."
                )
            flat.append(
                xp.broadcast_to(leaf.astype(float), batch + shape).reshape(*batch, math.prod(shape))
            )
        return xp.concatenate(flat, axis=-1)

    def unflatten(self, flat: jax.Array) -> Any:
        """The inverse of `flatten`, for any leading axes."""
        edges = itertools.pairwise([0, *itertools.accumulate(map(math.prod, self.shapes))])
        return self.treedef.unflatten(
            flat[..., start:end].reshape(flat.shape[:-1] + shape)
            for (start, end), shape in zip(edges, self.shapes, strict=True)
        )

    def _template(self) -> Any:
        return self.treedef.unflatten(range(len(self.shapes)))

    def paths(self) -> list[str]:
        return [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(self._template())]

    def _leaves(self, name: str, tree: Any) -> list[Array]:
        leaves, treedef = jax.tree.leaves(tree), Layout.of(tree).treedef
        if treedef == self.treedef:
            return leaves
        try:
            subtrees = treedef.flatten_up_to(self._template())
        except ValueError as error:
            raise ValueError(
                f"`{name}` has the structure {treedef}, but `x` has {self.treedef}."
            ) from error
        pairs = zip(leaves, subtrees, strict=True)
        return [leaf for leaf, subtree in pairs for _ in jax.tree.leaves(subtree)]
