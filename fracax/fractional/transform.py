"""The fractional factor as an Optax transform."""

from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from fracax.fractional import rms
from fracax.fractional.factor import Root, apply_factor, factor_root
from fracax.fractional.precision import is_inexact, is_none, is_numeric, widen

Basis = Literal["gradient", "rms", "parameter", "step"]


class ScaleByCaputoState(NamedTuple):
    """State of `scale_by_caputo` with a scheduled order or the step basis."""

    count: jax.Array  # type: ignore[assignment]  # Optax names its counters so.
    previous_params: optax.Params | None


class ScaleByCaputoRmsState(NamedTuple):
    """State of `scale_by_caputo` with the RMS basis."""

    count: jax.Array  # type: ignore[assignment]
    rms: optax.Updates


def scale_by_caputo(
    nu: optax.ScalarOrSchedule, eps: ArrayLike = 1e-6, *, basis: Basis = "gradient"
) -> optax.GradientTransformationExtraArgs:
    """Turns gradients into fractional gradients of order `nu`.

    Each element `g` becomes `g * (|a| + eps) ** (1 - nu) / Gamma(2 - nu)`. Put this first in a
    chain, but after undoing any loss scaling: the factor is not linear in `g`.

    Args:
        nu: The order, strictly between 0 and 2: a number, a schedule or a traced value. A concrete
            1 returns the gradient bit for bit. Out of range, a concrete order raises and a traced
            one gives NaN.
        eps: Keeps the factor finite where `a` is zero.
        basis: What `a` is. `"gradient"`: `g`, as in the PyTorch formulation. At high orders
            that mutes rare events, such as a rare class. `"rms"` does not: it is the root of a
            running mean of `g**2`, with decay 0.999 and bias correction, which it stores.
            `"parameter"`: the weight. `"step"`: the weight's last change, with a factor of 1 on the
            first step. The last two need `params` in `update`, and `"step"` stores a copy of them.

    Returns:
        A transform that has no state for the default basis and a constant order.

    Examples:
        >>> import fracax, jax.numpy as jnp, optax
        >>> optimizer = optax.chain(fracax.scale_by_caputo(1.5), optax.sgd(1.0))
        >>> gradient = jnp.array([0.01, -1.0, 100.0])
        >>> updates, _ = optimizer.update(gradient, optimizer.init(gradient))
        >>> print(updates.round(3))
        [-0.056  0.564 -5.642]
    """
    if basis not in get_args(Basis):
        raise ValueError(f"`basis` must be one of {get_args(Basis)}, got {basis!r}.")
    # Report bad values now rather than at the first update.
    factor_root(1.0 if callable(nu) else nu, eps)
    is_stateful = callable(nu) or basis == "step"

    def init_fn(params: optax.Params) -> optax.OptState:
        if basis == "rms":
            return ScaleByCaputoRmsState(jnp.zeros([], jnp.int32), jax.tree.map(rms.blank, params))
        if not is_stateful:
            return optax.EmptyState()
        previous = jax.tree.map(_blank, params) if basis == "step" else None
        return ScaleByCaputoState(jnp.zeros([], jnp.int32), previous)

    def update_fn(
        updates: optax.Updates, state: Any, params: optax.Params | None = None
    ) -> tuple[optax.Updates, optax.OptState]:
        if params is None and basis in ("parameter", "step"):
            raise ValueError(f"basis={basis!r} needs the parameters: pass `params` to `update`.")
        root = factor_root(nu(state.count) if callable(nu) else nu, eps)
        if basis == "rms":
            state = _track_rms(state, updates)
        if not (isinstance(root.scale, float) and root.exponent == 0):
            updates = _scale(root, basis, updates, state, params)
        if is_stateful and basis != "rms":
            previous = _remember(state.previous_params, params) if basis == "step" else None
            state = ScaleByCaputoState(optax.safe_increment(state.count), previous)
        return updates, state

    return optax.with_extra_args_support(optax.GradientTransformation(init_fn, update_fn))


def _blank(param: Any) -> jax.Array | None:
    return jnp.zeros_like(param) if is_numeric(param) else None


def _remember(previous: Any, params: optax.Params | None) -> optax.Params:
    """Copies, because the caller may donate `params`. Leaves that `init` was not given stay out."""
    return jax.tree.map(
        lambda old, new: None if old is None else jnp.copy(new), previous, params, is_leaf=is_none
    )


def _track_rms(state: ScaleByCaputoRmsState, updates: optax.Updates) -> ScaleByCaputoRmsState:
    weight = rms.newest_weight(state.count)

    def track(gradient: Any, old: Any) -> Any:
        return rms.update(old, gradient, weight) if is_inexact(gradient) else old

    tracked = jax.tree.map(track, updates, state.rms, is_leaf=is_none)
    return ScaleByCaputoRmsState(optax.safe_increment(state.count), tracked)


def _scale(
    root: Root, basis: Basis, updates: optax.Updates, state: Any, params: optax.Params | None
) -> optax.Updates:
    def scale_leaf(gradient: Any, base: Any = None, previous: Any = None) -> Any:
        if not is_inexact(gradient):
            return gradient
        if previous is None:
            return apply_factor(root, gradient, base)
        scaled = apply_factor(root, gradient, widen(base) - widen(previous))
        return jnp.where((state.count == 0) & ~jnp.isnan(root.scale), gradient, scaled)

    trees = [updates]
    if basis != "gradient":
        trees.append(state.rms if basis == "rms" else params)
    if basis == "step":
        trees.append(state.previous_params)
    return jax.tree.map(scale_leaf, *trees, is_leaf=is_none)
