"""The user's bounds in a float type that may not hold them exactly."""

from typing import Any

import jax
import numpy as np

from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem.arrays import Array, as_arrays, namespace
from fracax.solver.problem.checks import Checks
from fracax.solver.problem.layout import Layout

# Rounding has ruined a range that is left with fewer values than this.
_FEWEST_VALUES = 64


def largest_whole(dtype: np.dtype) -> int:
    # One short of the limit, so that the first inexact integer cannot round into range.
    return 2 ** (np.finfo(dtype).nmant + 1) - 1


def round_inward(layout: Layout, name: str, bound: Any, dtype: np.dtype) -> Array:
    """Flattens `lower` or `upper`, rounded towards the other."""
    inward = np.inf if name == "lower" else -np.inf

    def rounded(leaf: Any) -> Array:
        xp = namespace(leaf)
        exact = xp.asarray(leaf).astype(float)
        if exact.dtype == dtype:
            return exact
        near = exact.astype(dtype)
        is_outside = (near < exact if inward > 0 else near > exact) & xp.isfinite(near)
        near = xp.where(is_outside, xp.nextafter(near, dtype.type(inward)), near)
        # XLA reads a subnormal number as zero.
        tiny = np.finfo(dtype).tiny
        normal = xp.where(xp.sign(exact) == np.sign(inward), np.copysign(tiny, inward), 0)
        return xp.where(abs(near) < tiny, normal, near).astype(dtype)

    # A number that shares a list with a tracer would be rounded to the nearest on the way.
    tree = as_arrays(name, jax.tree.map(rounded, bound) if is_traced(bound) else bound, -inward)
    return layout.flatten(name, jax.tree.map(rounded, tree)).astype(dtype)


def check_resolution(
    checks: Checks, layout: Layout, lower: Array, upper: Array, dtype: np.dtype
) -> None:
    """Refuses concrete bounds that `dtype` cannot tell apart well enough to search between."""
    if is_traced((lower, upper)):
        return
    size, info = np.maximum(abs(lower), abs(upper)), np.finfo(dtype)
    spacing = np.maximum(np.spacing(size.astype(dtype)), info.tiny)
    is_lost = np.where(
        lower == upper, (size > 0) & (size < info.tiny), (upper - lower) / spacing < _FEWEST_VALUES
    )
    checks.require(
        ~is_lost,
        lambda i: (
            f"{dtype} has too few values between `lower{layout.label(i)}` and "
            f"`upper{layout.label(i)}`, {lower[i]} and {upper[i]}. Shift or rescale that "
            "coordinate, or enable `jax_enable_x64` and pass no float32 `x0`. To fix a "
            "coordinate, give equal bounds."
        ),
    )


def round_to_whole(
    checks: Checks, layout: Layout, integer: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """The walls of the integer coordinates become whole, and finite."""
    at, xp, dtype = layout.label, namespace(integer, lower, upper), lower.dtype
    low, high, largest = xp.ceil(lower), xp.floor(upper), dtype.type(largest_whole(dtype))
    sizes = abs(xp.stack([low, high]))
    checks.require(
        ~integer[None] | (sizes <= largest) | (sizes == np.inf),
        lambda i: (
            f"The bounds of `x{at(i)}` pass {largest_whole(dtype)}, beyond which {dtype} skips "
            "integers. Narrow or shift them, or enable `jax_enable_x64`."
        ),
    )
    checks.require(~integer | (low <= high), lambda i: f"The bounds of `x{at(i)}` hold no integer.")
    return (
        xp.where(integer, xp.maximum(low, -largest), lower),
        xp.where(integer, xp.minimum(high, largest), upper),
    )
