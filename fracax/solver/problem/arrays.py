"""Numbers as people type or load them, made into plain arrays."""

import numbers
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.numerics.trees import is_traced

# A NumPy array while its value is known, so that it can be checked; otherwise a tracer.
Array = Any


def namespace(*arrays: Any) -> ModuleType:
    """NumPy for concrete arrays, because under `jit` JAX would make tracers of them."""
    return jnp if is_traced(arrays) else np


def as_arrays(name: str, tree: Any, missing: float | None = None) -> Any:
    """Makes every leaf a real array; a list of numbers is one leaf.

    `None` becomes `missing`. So does a masked entry, or NaN if `missing` is not given.
    """

    def fill(item: Any) -> Any:
        if isinstance(item, np.ma.MaskedArray) and np.ma.is_masked(item):
            return np.ma.filled(item.astype(float), np.nan if missing is None else missing)
        return missing if item is None else item

    def convert(path: Any, leaf: Any) -> Array:
        if leaf is None and missing is None:
            return None
        try:
            leaf = jax.tree.map(fill, leaf, is_leaf=lambda x: x is None)
            array = namespace(leaf).asarray(leaf)
            if np.issubdtype(array.dtype, np.complexfloating) or array.dtype.kind in "SU":
                raise TypeError(f"got {array.dtype}")
            return array.astype(float) if array.dtype == object else in_native_order(array)
        except (TypeError, ValueError) as error:
            label = name + jax.tree_util.keystr(path)
            raise TypeError(f"`{label}` must be an array of real numbers: {error}") from error

    return jax.tree.map_with_path(convert, tree, is_leaf=lambda x: x is None or _is_number_list(x))


def in_native_order(array: Array) -> Array:
    """JAX would misread the bytes of a big-endian array, such as one from a FITS file."""
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def check_real(name: str, array: Array) -> None:
    if jnp.iscomplexobj(array):
        raise TypeError(f"`{name}` gave complex values, which have no order.")
    if array.dtype == bool and name in ("constraints", "equalities"):
        raise TypeError(
            f"`{name}` gave booleans. Give the amounts instead, such as `a - b` for `a <= b`."
        )


def _is_number_list(node: Any) -> bool:
    # Arrays of no dimension count as numbers, since `jit` turns numbers into those.
    return type(node) in (list, tuple) and all(
        item is None
        or isinstance(item, numbers.Number | str)
        or getattr(item, "shape", None) == ()
        or _is_number_list(item)
        for item in node
    )
