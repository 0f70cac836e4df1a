"""Fractional optimizers: Optax's argument names, PyTorch's update rules and defaults.

Each is `scale_by_caputo`, then the optimizer. The factor goes before weight decay, so it never
scales the decay.
"""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jax.typing import ArrayLike, DTypeLike

from fracax.fractional import torch_rules
from fracax.fractional.decay import with_optional_params
from fracax.fractional.precision import in_full_precision
from fracax.fractional.transform import Basis, scale_by_caputo

Mask = Any | Callable[[optax.Params], Any]


def fsgd(
    learning_rate: optax.ScalarOrSchedule,
    nu: optax.ScalarOrSchedule,
    momentum: ArrayLike | None = 0.0,
    nesterov: bool = False,
    accumulator_dtype: DTypeLike | None = None,
    *,
    dampening: ArrayLike = 0.0,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    mask: Mask = None,
    caputo_eps: ArrayLike = 1e-6,
    basis: Basis = "gradient",
) -> optax.GradientTransformationExtraArgs:
    """Fractional SGD: `torch.optim.SGD` on the fractional gradient.

    `momentum` defaults to 0 where Optax has `None`; both mean no momentum and no state.

    Args:
        learning_rate: A number or a schedule.
        nu: The order; see `scale_by_caputo`.
        momentum: Decay of the momentum buffer.
        nesterov: Use Nesterov momentum. Excludes `dampening`.
        accumulator_dtype: Dtype of the momentum buffer.
        dampening: From the second step on, the buffer takes `1 - dampening` of the gradient.
        weight_decay: L2 coefficient, added to the fractional gradient.
        mask: The leaves to decay: a tree of booleans, or a function from parameters to one.
        caputo_eps: The `eps` of `scale_by_caputo`.
        basis: The `basis` of `scale_by_caputo`.

    Examples:
        >>> import fracax, jax.numpy as jnp
        >>> optimizer = fracax.fsgd(0.1, nu=1.5, momentum=0.9)
        >>> updates, _ = optimizer.update(jnp.array([4.0]), optimizer.init(jnp.ones(1)))
        >>> print(f"{updates[0]:.3f}")
        -0.113
    """
    if nesterov and not isinstance(dampening, jax.core.Tracer) and dampening != 0:
        raise ValueError(f"Nesterov momentum needs `dampening=0`, got {dampening}.")
    damp = optax.identity()
    if momentum is not None and not _is_off(momentum) and not _is_off(dampening):
        damp = torch_rules.scale_by_dampening(dampening, momentum)
    return _chain(
        scale_by_caputo(nu, caputo_eps, basis=basis),
        _decay(weight_decay, mask),
        damp,
        _momentum(momentum, nesterov, accumulator_dtype),
        optax.scale_by_learning_rate(learning_rate),
    )


def fadam(
    learning_rate: optax.ScalarOrSchedule,
    nu: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
    amsgrad: bool = False,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    mask: Mask = None,
    caputo_eps: ArrayLike = 1e-6,
    basis: Basis = "gradient",
) -> optax.GradientTransformationExtraArgs:
    """Fractional Adam: `torch.optim.Adam` on the fractional gradient.

    No default differs from Optax's.

    Args:
        learning_rate: A number or a schedule.
        nu: The order; see `scale_by_caputo`.
        b1: Decay of the first moment.
        b2: Decay of the second moment.
        eps: Added to the denominator, outside the square root.
        eps_root: Added inside the square root; needed to differentiate through the optimizer.
        mu_dtype: Dtype of the first moment.
        nesterov: Use Nesterov momentum as `optax.nadam` does; PyTorch's Adam has none.
        amsgrad: Divide by the largest second moment so far. Excludes `nesterov`.
        weight_decay: L2 coefficient, added to the fractional gradient. `fadamw` decouples it.
        mask: The leaves to decay: a tree of booleans, or a function from parameters to one.
        caputo_eps: The `eps` of `scale_by_caputo`.
        basis: The `basis` of `scale_by_caputo`.

    Examples:
        >>> import fracax, jax.numpy as jnp
        >>> optimizer = fracax.fadam(0.1, nu=1.9)
        >>> updates, _ = optimizer.update(jnp.array([4.0]), optimizer.init(jnp.ones(1)))
        >>> print(f"{updates[0]:.3f}")
        -0.100
    """
    return _chain(
        scale_by_caputo(nu, caputo_eps, basis=basis),
        _decay(weight_decay, mask),
        _adam(b1, b2, eps, eps_root, mu_dtype, nesterov, amsgrad),
        optax.scale_by_learning_rate(learning_rate),
    )


def fadamw(
    learning_rate: optax.ScalarOrSchedule,
    nu: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: optax.ScalarOrSchedule = 1e-2,
    mask: Mask = None,
    *,
    nesterov: bool = False,
    amsgrad: bool = False,
    caputo_eps: ArrayLike = 1e-6,
    basis: Basis = "gradient",
) -> optax.GradientTransformationExtraArgs:
    """Fractional AdamW: `torch.optim.AdamW` on the fractional gradient.

    The arguments are those of `fadam`, but the weight decay is decoupled: each step also subtracts
    `learning_rate * weight_decay * params`. `weight_decay` defaults to 1e-2 where Optax has 1e-4.

    Examples:
        >>> import fracax, jax.numpy as jnp
        >>> optimizer, params = fracax.fadamw(0.1, nu=1.9), jnp.ones(1)
        >>> updates, _ = optimizer.update(jnp.array([4.0]), optimizer.init(params), params)
        >>> print(f"{updates[0]:.3f}")
        -0.101
    """
    return _chain(
        scale_by_caputo(nu, caputo_eps, basis=basis),
        _adam(b1, b2, eps, eps_root, mu_dtype, nesterov, amsgrad),
        # It decays by default, so missing `params` are a mistake, as they are to `optax.adamw`.
        _decay(weight_decay, mask, needs_params=True),
        optax.scale_by_learning_rate(learning_rate),
    )


def fadan(
    learning_rate: optax.ScalarOrSchedule,
    nu: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.98,
    b2: ArrayLike = 0.92,
    b3: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    mask: Mask = None,
    *,
    no_prox: bool = False,
    caputo_eps: ArrayLike = 1e-6,
    basis: Basis = "gradient",
) -> optax.GradientTransformationExtraArgs:
    """Fractional Adan: its authors' PyTorch optimizer on the fractional gradient.

    `eps_root` defaults to 0 where Optax has 1e-8. Even at `nu = 1` this is not `optax.adan`, which
    weights the gradient's change by `1 - b2` rather than `b2` and has no proximal decay.

    Args:
        learning_rate: A number or a schedule.
        nu: The order; see `scale_by_caputo`.
        b1: Decay of the gradient's mean.
        b2: Decay of the mean of the gradient's change.
        b3: Decay of the second moment.
        eps: Added to the denominator, outside the square root.
        eps_root: Added inside the square root.
        weight_decay: After each step the weights are divided by `1 + learning_rate * weight_decay`.
        mask: The leaves to decay: a tree of booleans, or a function from parameters to one.
        no_prox: Decay as `fadamw` does instead.
        caputo_eps: The `eps` of `scale_by_caputo`.
        basis: The `basis` of `scale_by_caputo`.

    Examples:
        >>> import fracax, jax.numpy as jnp
        >>> optimizer = fracax.fadan(0.1, nu=1.7)
        >>> updates, _ = optimizer.update(jnp.array([4.0]), optimizer.init(jnp.ones(1)))
        >>> print(f"{updates[0]:.3f}")
        -0.100
    """
    proximal = optax.identity()
    if not no_prox and not _is_off(weight_decay):
        proximal = torch_rules.scale_by_proximal_decay(learning_rate, weight_decay)
        if mask is not None:
            proximal = with_optional_params(optax.masked(proximal, mask), weight_decay)
    return _chain(
        scale_by_caputo(nu, caputo_eps, basis=basis),
        torch_rules.scale_by_adan(b1, b2, b3, eps, eps_root),
        _decay(weight_decay, mask),
        proximal,
        optax.scale_by_learning_rate(learning_rate),
    )


def frmsprop(
    learning_rate: optax.ScalarOrSchedule,
    nu: optax.ScalarOrSchedule,
    decay: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    initial_scale: ArrayLike = 0.0,
    eps_in_sqrt: bool = False,
    centered: bool = False,
    momentum: ArrayLike | None = 0.0,
    nesterov: bool = False,
    bias_correction: bool = False,
    *,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    mask: Mask = None,
    caputo_eps: ArrayLike = 1e-6,
    basis: Basis = "gradient",
) -> optax.GradientTransformationExtraArgs:
    """Fractional RMSProp: `torch.optim.RMSprop` on the fractional gradient.

    `decay` defaults to 0.99 where Optax has 0.9, `eps_in_sqrt` to False where it has True, and
    `momentum` to 0 where it has `None`. Momentum goes before the learning rate and in Optax after
    it, which matters under a schedule.

    Args:
        learning_rate: A number or a schedule.
        nu: The order; see `scale_by_caputo`.
        decay: Decay of the second moment; PyTorch's `alpha`.
        eps: Added to the denominator.
        initial_scale: Starting value of the second moment.
        eps_in_sqrt: Add `eps` inside the square root.
        centered: Divide by the standard deviation rather than the root mean square.
        momentum: Decay of the momentum buffer.
        nesterov: Use Nesterov momentum.
        bias_correction: Correct the moments as Adam does.
        weight_decay: L2 coefficient, added to the fractional gradient.
        mask: The leaves to decay: a tree of booleans, or a function from parameters to one.
        caputo_eps: The `eps` of `scale_by_caputo`.
        basis: The `basis` of `scale_by_caputo`.

    Examples:
        >>> import fracax, jax.numpy as jnp
        >>> optimizer = fracax.frmsprop(0.01, nu=1.35)
        >>> updates, _ = optimizer.update(jnp.array([4.0]), optimizer.init(jnp.ones(1)))
        >>> print(f"{updates[0]:.3f}")
        -0.100
    """
    scale_by_spread = optax.scale_by_stddev if centered else optax.scale_by_rms
    return _chain(
        scale_by_caputo(nu, caputo_eps, basis=basis),
        _decay(weight_decay, mask),
        scale_by_spread(decay, eps, initial_scale, eps_in_sqrt, bias_correction),
        _momentum(momentum, nesterov),
        optax.scale_by_learning_rate(learning_rate),
    )


def fadadelta(
    learning_rate: optax.ScalarOrSchedule,
    nu: optax.ScalarOrSchedule,
    rho: ArrayLike = 0.9,
    eps: ArrayLike = 1e-6,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    weight_decay_mask: Mask = None,
    *,
    caputo_eps: ArrayLike = 1e-6,
    basis: Basis = "gradient",
) -> optax.GradientTransformationExtraArgs:
    """Fractional Adadelta: `torch.optim.Adadelta` on the fractional gradient.

    `learning_rate` has no default, where Optax has `None` and PyTorch 1. No other default differs.

    Args:
        learning_rate: A number or a schedule.
        nu: The order; see `scale_by_caputo`.
        rho: Decay of both running averages.
        eps: Added inside both square roots.
        weight_decay: L2 coefficient, added to the fractional gradient.
        weight_decay_mask: The leaves to decay: a tree of booleans, or a function that returns one.
        caputo_eps: The `eps` of `scale_by_caputo`.
        basis: The `basis` of `scale_by_caputo`.

    Examples:
        >>> import fracax, jax.numpy as jnp
        >>> optimizer = fracax.fadadelta(1.0, nu=0.65)
        >>> updates, _ = optimizer.update(jnp.array([4.0]), optimizer.init(jnp.ones(1)))
        >>> print(f"{updates[0]:.3f}")
        -0.003
    """
    return _chain(
        scale_by_caputo(nu, caputo_eps, basis=basis),
        _decay(weight_decay, weight_decay_mask),
        torch_rules.scale_by_adadelta(rho, eps),
        optax.scale_by_learning_rate(learning_rate),
    )


def _chain(*transforms: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    return in_full_precision(optax.chain(*transforms))


def _is_off(value: Any) -> bool:
    # Arrays are never off: an injected zero may change later, and the state's layout may not.
    return value is None or (isinstance(value, int | float) and value == 0)


def _decay(
    weight_decay: optax.ScalarOrSchedule, mask: Mask, needs_params: bool = False
) -> optax.GradientTransformation:
    if _is_off(weight_decay):
        return optax.identity()
    decay = optax.add_decayed_weights(weight_decay, mask)
    return with_optional_params(decay, weight_decay, needs_params)


def _momentum(
    momentum: ArrayLike | None, nesterov: bool, dtype: DTypeLike | None = None
) -> optax.GradientTransformation:
    return optax.identity() if _is_off(momentum) else optax.trace(momentum, nesterov, dtype)


def _adam(
    b1: ArrayLike,
    b2: ArrayLike,
    eps: ArrayLike,
    eps_root: ArrayLike,
    mu_dtype: DTypeLike | None,
    nesterov: bool,
    amsgrad: bool,
) -> optax.GradientTransformation:
    if not amsgrad:
        return optax.scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov)
    if nesterov:
        raise ValueError("`amsgrad` and `nesterov` cannot be combined.")
    return torch_rules.scale_by_amsgrad(b1, b2, eps, eps_root, mu_dtype)
