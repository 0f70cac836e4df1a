"""Dtype rules: arithmetic in at least float32, results in the dtype they came in."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def is_none(leaf: Any) -> bool:
    return leaf is None


def is_numeric(leaf: Any) -> bool:
    """False for the other leaves of a model, such as an Equinox module's functions and strings."""
    has_dtype = hasattr(leaf, "dtype") and not isinstance(leaf, type)
    return has_dtype or isinstance(leaf, int | float | complex)


def is_inexact(leaf: Any) -> bool:
    """False for what carries no gradient: `None`, `float0`, integers and what is not numeric."""
    return is_numeric(leaf) and jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)


def widen(leaf: Any) -> jax.Array:
    """Casts floats narrower than float32 up to it."""
    leaf = jnp.asarray(leaf)
    return leaf.astype(jnp.float32) if is_inexact(leaf) and leaf.dtype.itemsize < 4 else leaf


def in_full_precision(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Runs `inner` in at least float32, on the leaves that carry a gradient.

    Updates and state keep their dtypes, whatever those of the hyperparameters. The state of
    float16 leaves is float32, because a squared gradient or an `eps` underflows in float16.
    """

    def state_template(leaf: Any) -> Any:
        if not is_inexact(leaf):
            return None
        return jnp.zeros_like(leaf, jnp.float32) if jnp.result_type(leaf) == jnp.float16 else leaf

    def operands(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: widen(leaf) if is_inexact(leaf) else None, tree)

    def restore(new: Any, old: Any) -> Any:
        return old if new is None else new.astype(jnp.result_type(old))

    def init_fn(params: optax.Params) -> optax.OptState:
        return inner.init(jax.tree.map(state_template, params))

    def update_fn(
        updates: optax.Updates, state: optax.OptState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, optax.OptState]:
        outputs = inner.update(operands(updates), jax.tree.map(widen, state), operands(params))
        return jax.tree.map(restore, outputs, (updates, state), is_leaf=is_none)

    return optax.with_extra_args_support(optax.GradientTransformation(init_fn, update_fn))
