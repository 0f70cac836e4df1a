"""Traces a user's function as it is today."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.numerics.precision import default_float, full_matmul_precision
from fracax.solver.numerics.program import Data, Program, split
from fracax.solver.problem import rounding
from fracax.solver.problem.arrays import in_native_order

NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def trace(
    name: str, function: Callable, inputs: Callable[[], Any], args: tuple = ()
) -> tuple[Program, Data, Any]:
    """Traces `function(*inputs(), args)`. Also returns the shapes of its outputs.

    `inputs` gives shapes or examples, in the precision that JAX is set to when it is called.
    """
    program, data, shapes = _trace(function, inputs, args)
    if default_float() == np.float32:
        rounding.check(name, args, data, lambda: _trace(function, inputs, args)[1])
    return program, data, shapes


def _trace(function: Callable, inputs: Callable[[], Any], args: tuple) -> tuple[Program, Data, Any]:
    def attempt(convert: Callable[[np.ndarray], Any]) -> tuple[Program, Data, Any]:
        def with_args(*leading: Any) -> Any:
            return function(*leading, tuple(map(functools.partial(_map_numpy, convert), args)))

        with full_matmul_precision(), np.errstate(over="ignore"):
            jaxpr, shapes = jax.make_jaxpr(with_args, return_shape=True)(*inputs())
        return *split(jaxpr), shapes

    # NumPy's arrays stay NumPy's, which keeps their precision for as long as `x` is not involved.
    try:
        return attempt(_read_only)
    except Exception:
        if not any(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(args)):
            raise
    # Only JAX's arrays take a traced index, or have `.at`.
    return attempt(lambda array: jnp.asarray(_read_only(array)))


def _map_numpy(convert: Callable[[np.ndarray], Any], argument: Any) -> Any:
    def is_numeric(leaf: Any) -> bool:
        return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"

    if not any(map(is_numeric, jax.tree.leaves(argument))):
        return argument
    return jax.tree.map(lambda leaf: convert(leaf) if is_numeric(leaf) else leaf, argument)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = in_native_order(array).view()
    view.flags.writeable = False
    return view
