"""The update rules that differ from Optax's: to follow PyTorch or Adan's authors, or for speed."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike, DTypeLike


def scale_by_dampening(dampening: ArrayLike, momentum: ArrayLike) -> optax.GradientTransformation:
    """Scales by `1 - dampening`, but not on the first step and not without momentum."""
    return optax.scale_by_schedule(
        lambda count: jnp.where((count == 0) | (momentum == 0), 1.0, 1.0 - dampening)
    )


def scale_by_amsgrad(
    b1: ArrayLike, b2: ArrayLike, eps: ArrayLike, eps_root: ArrayLike, mu_dtype: DTypeLike | None
) -> optax.GradientTransformation:
    """AMSGrad with the running maximum taken before bias correction; Optax takes it after."""
    moments = optax.scale_by_amsgrad(b1, b2, eps, eps_root, mu_dtype, bias_correction_nu=False)

    def update_fn(updates: optax.Updates, state: Any, params: Any = None) -> tuple[Any, Any]:
        _, state = moments.update(updates, state, params)
        mean = optax.tree.bias_correction(state.mu, b1, state.count)
        square = optax.tree.bias_correction(state.nu_max, b2, state.count)
        return _normalize(mean, square, eps, eps_root), state

    return optax.GradientTransformation(moments.init, update_fn)


def scale_by_adan(
    b1: ArrayLike, b2: ArrayLike, b3: ArrayLike, eps: ArrayLike, eps_root: ArrayLike
) -> optax.GradientTransformation:
    """Adan with the gradient's change weighted by `b2`; Optax weights it by `1 - b2`."""
    tree = optax.tree

    def update_fn(updates: optax.Updates, state: Any, params: Any = None) -> tuple[Any, Any]:
        del params
        change = tree.sub(updates, tree.where(state.t == 0, updates, state.g))
        lookahead = tree.add_scale(updates, b2, change)
        state = optax.ScaleByAdanState(
            m=tree.update_moment(updates, state.m, b1, 1),
            v=tree.update_moment(change, state.v, b2, 1),
            n=tree.update_moment_per_elem_norm(lookahead, state.n, b3, 2),
            g=updates,
            t=optax.safe_increment(state.t),
        )
        mean = tree.add_scale(
            tree.bias_correction(state.m, b1, state.t),
            b2,
            tree.bias_correction(state.v, b2, state.t),
        )
        return _normalize(mean, tree.bias_correction(state.n, b3, state.t), eps, eps_root), state

    return optax.GradientTransformation(optax.scale_by_adan().init, update_fn)


def scale_by_adadelta(rho: ArrayLike, eps: ArrayLike) -> optax.GradientTransformation:
    """Optax's rule with one root for its two, each of which XLA stores in a temporary."""
    plain = optax.scale_by_adadelta(rho, eps)

    def update_fn(updates: optax.Updates, state: Any, params: Any = None) -> tuple[Any, Any]:
        # For `e_g` and Optax's check of `eps`. Under `jit` the rest is never computed.
        _, after = plain.update(updates, state, params)
        updates = jax.tree.map(
            lambda g, e_g, e_x: g * jnp.sqrt((e_x + eps) / (e_g + eps)),
            updates,
            after.e_g,
            state.e_x,
        )
        e_x = optax.tree.update_moment(updates, state.e_x, rho, 2)
        return updates, after._replace(e_x=e_x)

    return optax.GradientTransformation(plain.init, update_fn)


def scale_by_proximal_decay(
    learning_rate: optax.ScalarOrSchedule, weight_decay: optax.ScalarOrSchedule
) -> optax.GradientTransformation:
    """Turns the decoupled step `w - lr * (u + wd * w)` into `(w - lr * u) / (1 + lr * wd)`."""

    def shrink(count: jax.Array) -> jax.Array:
        lr, wd = (
            jnp.asarray(value(count) if callable(value) else value, float)
            for value in (learning_rate, weight_decay)
        )
        return 1 / (1 + lr * wd)

    return optax.scale_by_schedule(shrink)


def _normalize(mean: Any, square: Any, eps: ArrayLike, eps_root: ArrayLike) -> optax.Updates:
    return jax.tree.map(lambda m, v: m / (jnp.sqrt(v + eps_root) + eps), mean, square)
