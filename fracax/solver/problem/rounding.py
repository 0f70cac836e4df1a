"""Refuses NumPy data that JAX's 32-bit types would ruin."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fracax.solver.numerics.precision import enable_x64
from fracax.solver.numerics.program import Data

_FLOAT32 = np.finfo(np.float32)
# Values sit on an offset if they are this many times larger than their range.
_OFFSET = 16
# They are ruined if they move by this share of that range or, along a grid, of its step.
_SHARE_OF_RANGE, _SHARE_OF_STEP = 1 / 256, 1 / 8
# Below this share of their size, a range is the rounding of float64 itself.
_FLOAT64_NOISE = 1e-13
# Judged one by one are the columns or rows of a table that is narrow and long.
_MOST_COLUMNS, _FEWEST_ROWS = 64, 8


def check(name: str, held: dict[str, Any], data: Data, trace: Callable[[], Data]) -> None:
    """Judges what reaches JAX, since NumPy may first make it safe, as in `times - times[0]`.

    `trace` traces the function again. It is called under `jax_enable_x64`, which shows `data` as
    it was before rounding.
    """
    given = {
        f"`{label}{jax.tree_util.keystr(path)}`": leaf
        for label, tree in held.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
        if isinstance(leaf, np.ndarray | np.generic)
    }
    may_have_wrapped = any(np.any(abs(row) > 2**24) for row in _numbers(data).values())
    if not (given or may_have_wrapped or any(isinstance(a, np.ndarray) for a in data.arrays)):
        return
    try:
        with enable_x64(True):
            exact = trace()
        suspects = [*exact.arrays, *_wrapped(data, exact)]
    except (
        Exception
    ):  # The function works only in 32 bits, so assume that JAX gets all that is held.
        suspects = list(given.values())
    if fault := next(filter(None, map(_fault, suspects)), None):
        culprits = (label for label, array in given.items() if _fault(array))
        culprit = next(culprits, f"Data that `{name}` reads, from `args` or from outside,")
        raise ValueError(
            f"{culprit} {fault} in NumPy first, or call "
            '`jax.config.update("jax_enable_x64", True)` at the start of the program.'
        )


def _numbers(data: Data) -> dict[str, np.ndarray]:
    """The lifted numbers by their kind: floats and signed integers."""
    names = {"f": ("float32", "float64"), "i": ("int32", "int64")}
    rows = {kind: [data.numbers.get(name, []) for name in both] for kind, both in names.items()}
    return {kind: np.concatenate(both).astype(float) for kind, both in rows.items()}


@np.errstate(invalid="ignore")
def _wrapped(rounded: Data, exact: Data) -> list[np.ndarray]:
    """The scalars of int64 that came out as what their low 32 bits say."""
    seen, true = (np.concatenate(list(_numbers(d).values())) for d in (rounded, exact))
    wide = true[(abs(true) >= 2**31) & (abs(true) < 2**52) & (true % 1 == 0)].astype(np.int64)
    seen = seen.astype(np.float32)
    is_lost = ~np.isin(wide.astype(np.float32), seen)
    return list(wide[is_lost & np.isin(wide.astype(np.int32).astype(np.float32), seen)])


@np.errstate(all="ignore")
def _fault(array: Any) -> str | None:
    """What is wrong and what to do, or `None`."""
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.kind not in "iuf":
        return None
    if array.dtype.itemsize < 8 or array.size == 0:
        return None
    if array.dtype.kind != "f":
        limits = np.iinfo(f"{array.dtype.kind}4")
        if array.min() < limits.min or array.max() > limits.max:
            largest = max(array.min().item(), array.max().item(), key=abs)
            return (
                f"holds {largest}, which {limits.dtype} cannot. Convert it to floats, or shift it"
            )
    values = np.asarray(array, float)
    size = np.max(abs(values), where=np.isfinite(values), initial=0)
    if size > _FLOAT32.max or 0 < size < _FLOAT32.tiny:
        return f"has values of size {size:g}, outside the range of float32. Rescale them"
    series = [values.ravel()]
    if (
        values.ndim == 2
        and min(values.shape) <= _MOST_COLUMNS
        and max(values.shape) >= _FEWEST_ROWS
    ):
        series += list(values if len(values) < values.shape[1] else values.T)
    return next(filter(None, map(_offset_fault, series)), None)


def _offset_fault(values: np.ndarray) -> str | None:
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, high = values.min(), values.max()
    size = max(-low, high)
    if not _FLOAT64_NOISE * size < high - low < size / _OFFSET:
        return None
    error, steps = np.max(abs(values.astype(np.float32) - values)), np.diff(values)
    is_grid = np.all(steps > 0) or np.all(steps < 0)
    step = np.median(abs(steps)) if is_grid else np.inf
    if error < _SHARE_OF_RANGE * (high - low) and error < _SHARE_OF_STEP * step:
        return None
    # A constant with errors of rounding, like the steps of a `linspace`, has few distinct values.
    if high - low < 1e-9 * size and 2 * len(np.unique(values)) <= len(values):
        return None
    return (
        f"runs from {low} to {high}, where float32 moves values by up to {error:g}. Subtract an "
        "offset"
    )
