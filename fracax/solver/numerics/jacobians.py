"""Which of JAX's two modes can differentiate a function.

A `while_loop` has only the forward one, a `custom_vjp` only the reverse, and a callback neither.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr

_NO_RULE = (TypeError, ValueError, NotImplementedError, RuntimeError)


def has_forward_mode(function: Callable, x: Any) -> bool:
    try:
        jaxpr = jax.make_jaxpr(lambda x: jax.jvp(function, (x,), (x,)))(x)
    except _NO_RULE:
        return False
    # A `custom_vjp` leaves this behind, and fails only when it is compiled.
    return not _uses(jaxpr, "custom_lin")


def has_reverse_mode(function: Callable, x: Any) -> bool:
    try:
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), x)
    except _NO_RULE:
        return False
    return True


def jacobian(function: Callable, x: Any) -> Any:
    """For a function with few outputs."""
    return (jax.jacrev if has_reverse_mode(function, x) else jax.jacfwd)(function)(x)


def second_derivatives(gradient: Callable, x: jax.Array, steps: jax.Array | None) -> Any:
    """Along a last axis. With `steps`, by one-sided differences of the second order."""
    if steps is None:
        return jax.jacfwd(gradient)(x)
    steps = jax.lax.stop_gradient((x + steps) - x)
    points = jnp.vstack([x, x[None] + jnp.diag(steps), x[None] + 2 * jnp.diag(steps)])

    def slopes(values: jax.Array) -> jax.Array:
        here, near, far = jnp.split(values, [1, 1 + len(x)], axis=-1)
        widths = jnp.broadcast_to(jnp.where(steps == 0, jnp.inf, 2 * steps), near.shape)
        return (4 * (near - here) - (far - here)) / widths

    return jax.tree.map(slopes, jax.vmap(gradient, out_axes=-1)(points))


def _uses(item: Any, primitive: str) -> bool:
    if isinstance(item, tuple | list):
        return any(_uses(part, primitive) for part in item)
    return isinstance(item, Jaxpr | ClosedJaxpr) and any(
        equation.primitive.name == primitive or _uses(list(equation.params.values()), primitive)
        for equation in item.eqns
    )
