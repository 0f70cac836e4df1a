"""Values whose derivative is an error or NaN, and not a silent zero.

Either comes when the derivative is used, so `stop_gradient` and `has_aux` still work.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fracax.solver.numerics.trees import Tree, is_traced


def _refuse(*_: Any, message: str) -> NoReturn:
    raise NotImplementedError(message)


_refusal = Primitive("no_derivative")
_refusal.def_impl(_refuse)
_refusal.def_abstract_eval(lambda tangent, message: tangent)
ad.deflinear2(_refusal, _refuse)
batching.defvectorized(_refusal)
mlir.register_lowering(_refusal, _refuse)


def _nan_unless_zero(x: jax.Array) -> jax.Array:
    return jnp.where(x == 0, x, jnp.nan)


# A product with NaN that spares zeros, so that it spoils only the derivatives that are asked for.
_spoil = Primitive("spoil")
_spoil.def_impl(_nan_unless_zero)
_spoil.def_abstract_eval(lambda x: x)
ad.deflinear2(_spoil, lambda cotangent, _: [_spoil.bind(cotangent)])
batching.defvectorized(_spoil)
mlir.register_lowering(_spoil, mlir.lower_fun(_nan_unless_zero, multiple_results=False))


def nan_where(condition: Any, tangents: list[jax.Array], like: jax.Array) -> jax.Array:
    """A tangent for `like`: NaN under the condition, unless all `tangents` are zero. Else zero."""
    total = sum(_spoil.bind(jnp.real(t)).sum().astype(like.dtype) for t in tangents)
    return _spoil.bind(jnp.broadcast_to(jnp.where(condition, total, 0), like.shape))


def constant(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, tree)


def without_derivative(function: Callable[[Any], Tree], inputs: Any, message: str) -> Tree:
    """Returns `function(inputs)`. Its derivative in `inputs` raises."""
    if not is_traced(inputs):
        return function(inputs)
    return _tie(function(constant(inputs)), inputs, message)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _tie(outputs: Tree, inputs: Any, message: str) -> Tree:
    return outputs


@functools.partial(_tie.defjvp, symbolic_zeros=True)
def _tie_jvp(message: str, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    outputs, others = primals[0], tangents[0]
    moving = [t for t in jax.tree.leaves(tangents[1]) if not isinstance(t, SymbolicZero)]
    if not moving:
        return outputs, others
    refused = _refusal.bind(sum(jnp.real(t).sum().astype(float) for t in moving), message=message)

    def tangent(output: jax.Array, other: Any) -> Any:
        is_float = jnp.issubdtype(jnp.result_type(output), jnp.floating)
        return output * refused.astype(jnp.result_type(output)) if is_float else other

    return outputs, jax.tree.map(tangent, outputs, others)
