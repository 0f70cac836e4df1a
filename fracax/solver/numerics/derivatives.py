"""Values whose derivative is an error, and not a silent zero.

The error comes when the derivative is used, so `stop_gradient` and `has_aux` still work.
"""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fracax.solver.numerics.trees import Tree


def _refuse(*_: Any, message: str) -> NoReturn:
    raise NotImplementedError(message)


_refusal = Primitive("no_derivative")
_refusal.def_impl(_refuse)
_refusal.def_abstract_eval(lambda tangent, message: tangent)
ad.deflinear2(_refusal, _refuse)
batching.defvectorized(_refusal)
mlir.register_lowering(_refusal, _refuse)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def without_derivative(outputs: Tree, inputs: Any, message: str) -> Tree:
    """Returns `outputs`, computed from `stop_gradient(inputs)`. Their derivative raises."""
    return outputs


@functools.partial(without_derivative.defjvp, symbolic_zeros=True)
def _without_derivative_jvp(message: str, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    outputs, zeros = primals[0], tangents[0]
    moving = [t for t in jax.tree.leaves(tangents[1]) if not isinstance(t, SymbolicZero)]
    if not moving:
        return outputs, zeros
    refused = _refusal.bind(sum(jnp.real(t).sum().astype(float) for t in moving), message=message)

    def tangent(output: jax.Array, zero: SymbolicZero) -> Any:
        is_float = jnp.issubdtype(output.dtype, jnp.floating)
        return output * refused.astype(output.dtype) if is_float else zero

    return outputs, jax.tree.map(tangent, outputs, zeros)
