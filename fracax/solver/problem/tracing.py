"""Traces a user's function as it is today."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.numerics.precision import default_float, full_matmul_precision
from fracax.solver.numerics.program import Data, Program, detached, open_jaxpr, split
from fracax.solver.problem import rounding
from fracax.solver.problem.arrays import in_native_order

NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class Original(NamedTuple):
    """The trace with its rules for derivatives, which a `Program` drops."""

    function: Callable[..., list[jax.Array]]  # Takes `held`, and then the inputs.
    held: list


class Trace(NamedTuple):
    program: Program
    data: Data
    shapes: Any  # Of the outputs.
    original: Original


def trace(name: str, function: Callable, inputs: Callable[[], Any], held: dict[str, Any]) -> Trace:
    """Traces `function(*inputs(), *held.values())`.

    `inputs` gives shapes or examples, in the precision that JAX is set to when it is called. `held`
    has the user's pytrees, by the names that they know them under.
    """
    args = tuple(held.values())
    traced = _trace(function, inputs, args)
    if default_float() == np.float32:
        rounding.check(name, held, traced.data, lambda: _trace(function, inputs, args).data)
    return traced


def _trace(function: Callable, inputs: Callable[[], Any], args: tuple) -> Trace:
    # JAX's arrays are inputs of the trace, which takes any explicit sharding off their types.
    arrays = [leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.Array)]
    types = map(jax.typeof, arrays)
    shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]

    def attempt(convert: Callable[[np.ndarray], Any]) -> Trace:
        def with_args(leading: tuple, tracers: list) -> Any:
            remaining = iter(tracers)

            def stand_in(leaf: Any) -> Any:
                if isinstance(leaf, jax.Array):
                    return next(remaining)
                return convert(leaf) if _is_array(leaf) else leaf

            return function(*leading, *(_map_arrays(stand_in, argument) for argument in args))

        with full_matmul_precision(), np.errstate(over="ignore"):
            jaxpr, outputs = jax.make_jaxpr(with_args, return_shape=True)(inputs(), shapes)
        return Trace(*split(jaxpr, arrays), outputs, _original(jaxpr, arrays))

    # NumPy's arrays stay NumPy's, which keeps their precision for as long as `x` is not involved.
    try:
        return attempt(_read_only)
    except Exception:
        if sum(map(_is_array, jax.tree.leaves(args))) == len(arrays):
            raise
    # Only JAX's arrays take a traced index, or have `.at`.
    return attempt(lambda array: jnp.asarray(_read_only(array)))


def _original(closed: Any, arrays: list) -> Original:
    closed = closed.replace(consts=[detached(const) for const in closed.consts])
    jaxpr, count = open_jaxpr(closed), len(closed.consts)

    def function(held: list, *inputs: jax.Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(jaxpr, held[:count], *inputs, *held[count:])

    return Original(function, [*closed.consts, *arrays])


def _is_array(leaf: Any) -> bool:
    is_numpy = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
    return is_numpy or isinstance(leaf, jax.Array)


def _map_arrays(function: Callable, argument: Any) -> Any:
    """An argument with no arrays stays the very object that it is."""
    has_arrays = any(map(_is_array, jax.tree.leaves(argument)))
    return jax.tree.map(function, argument) if has_arrays else argument


def _read_only(array: np.ndarray) -> np.ndarray:
    view = in_native_order(array).view()
    view.flags.writeable = False
    return view
