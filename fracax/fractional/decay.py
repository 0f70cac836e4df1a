"""Weight decay that asks no more of `params` than an optimizer without it would."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from fracax.fractional.precision import is_none


def with_optional_params(
    decay: optax.GradientTransformation, weight_decay: Any, needs_params: bool = False
) -> optax.GradientTransformation:
    """Lets a `weight_decay` of zero go without `params`, unless `needs_params` forbids it.

    `optax.inject_hyperparams` makes an array even of the default zero, so it cannot be left out.
    """

    def update_fn(updates: optax.Updates, state: Any, params: Any = None) -> tuple[Any, Any]:
        if params is None:
            is_traced = isinstance(weight_decay, jax.core.Tracer)
            if needs_params or callable(weight_decay) or (not is_traced and float(weight_decay)):
                raise ValueError("`weight_decay` needs the parameters: pass `params` to `update`.")
            # A traced decay cannot raise, and must not be dropped in silence.
            stand_in = jnp.where(weight_decay == 0, 0.0, jnp.nan)
            params = jax.tree.map(lambda _: stand_in, updates)
        # The mask has no place for a frozen weight, whose gradient is `None`.
        params = jax.tree.map(
            lambda update, param: None if update is None else param,
            updates,
            params,
            is_leaf=is_none,
        )
        return decay.update(updates, state, params)

    return optax.GradientTransformation(decay.init, update_fn)
