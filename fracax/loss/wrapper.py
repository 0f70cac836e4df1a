"""The loss that users call."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fracax.loss import probing, published
from fracax.loss.batch import Batch, check
from fracax.solver.methods.published.participant import LEAPFROG_STEPS
from fracax.solver.numerics import random
from fracax.solver.numerics.derivatives import without_derivative
from fracax.solver.numerics.program import MAX_COMPILED, Data, Program
from fracax.solver.problem import tracing
from fracax.solver.problem.arrays import check_real
from fracax.solver.search.options import static_count
from fracax.solver.search.sizes import MAX_NUMBERS

_NO_DERIVATIVE = (
    "`swarm_loss` has a derivative only in the outputs, but `loss_fn` closes over a value that is "
    "being differentiated. Make it part of the outputs, add its term to the result, or "
    "apply `jax.lax.stop_gradient` to it."
)


class SwarmLoss(Protocol):
    def __call__(
        self, outputs: Any, targets: Any, key: jax.Array, weights: ArrayLike | None = None
    ) -> jax.Array: ...


def swarm_loss(
    loss_fn: Callable[[Any, Any], Any],
    *,
    adapt: bool = True,
    popsize: int | None = None,
    radius: ArrayLike | None = None,
) -> SwarmLoss:
    """Makes a loss that can be trained through, from one that can only be evaluated.

    Its value is the true mean loss. Its derivative in the outputs comes from evaluating `loss_fn`
    near them, and autodiff carries that on through the network. The derivative is of order one
    for each example, whatever the loss's scale, and is zero in the targets. A derivative in a
    value that `loss_fn` closes over raises.

    Args:
        loss_fn: `loss_fn(output, target)` returns a scalar for one example. It gets outputs in at
            least float32, and may be flat, discontinuous or NaN.
        adapt: `False` is the published method, which pulls the outputs towards the labels.
        popsize: The most probes about each output in one round: an even number, by default 64.
            With `adapt=False`, the number of swarm particles, by default 10.
        radius: Smooths the loss by a normal distribution with this standard deviation. By default
            only a loss with plateaus, steps or wells is smoothed, over a radius taken from the
            batch. With `adapt=False`, the spread of the first particles, by default 1.

    Returns:
        `loss(outputs, targets, key, weights=None)`. Outputs and targets are arrays or pytrees with
        examples on the leading axis. Give it a fresh key at each step. The mean is weighted by
        `weights`, and an example of weight 0 has no effect.

    Examples:
        >>> import fracax, jax, jax.numpy as jnp
        >>> loss = fracax.swarm_loss(lambda logits, label: logits.argmax() != label)
        >>> logits, labels = jnp.array([[0.2, 0.0], [0.2, 0.0]]), jnp.array([0, 1])
        >>> value, gradient = jax.value_and_grad(loss)(logits, labels, jax.random.key(0))
        >>> print(value, jnp.sign(gradient[1]))
        0.5 [ 1. -1.]
    """
    if not callable(loss_fn):
        raise TypeError(f"`loss_fn` must be a function of an output and a target, got {loss_fn!r}.")
    size = (64 if adapt else 10) if popsize is None else static_count("popsize", popsize, 2)
    if adapt and size % 2:
        raise ValueError(f"`popsize` must be even, since probes come in pairs; got {size}.")
    if radius is not None and (
        jnp.ndim(radius) or not (isinstance(radius, jax.core.Tracer) or 0 < radius < math.inf)  # type: ignore[operator]
    ):
        raise ValueError(f"`radius` must be one positive number, got {radius}.")

    def loss(
        outputs: Any, targets: Any, key: jax.Array, weights: ArrayLike | None = None
    ) -> jax.Array:
        batch, key = _batch(*check(outputs, targets, weights)), random.check_key(key)
        count, dims = batch.rows.shape
        held = size * max(count, dims) if adapt else (size + LEAPFROG_STEPS) * count * dims
        if held > MAX_NUMBERS:
            raise ValueError(
                f"The swarm would hold {held:,} numbers, past the limit of {MAX_NUMBERS:,}. "
                "Lower `popsize` or the batch's size."
            )
        program, data = _trace(loss_fn, batch)
        mean_loss = functools.partial(_compiled(program, bool(adapt), size), batch, key, radius)
        return without_derivative(mean_loss, data, _NO_DERIVATIVE)

    return loss


_batch = jax.jit(Batch.of)


def _trace(loss_fn: Callable, batch: Batch) -> tuple[Program, Data]:
    def one(row: jax.Array, target: Any) -> jax.Array:
        try:
            value = jnp.asarray(loss_fn(batch.layout.unflatten(row), target))
        except tracing.NOT_TRACEABLE as error:
            raise TypeError(
                "JAX cannot trace `loss_fn`. Write it with `jax.numpy` and `jnp.where`, or wrap it "
                "in `jax.pure_callback` with a `vmap_method`."
            ) from error
        check_real("loss_fn", value)
        if value.size != 1:
            raise ValueError(
                f"`loss_fn` must return a scalar for one example, but returned shape "
                f"{value.shape}. Reduce it with `jnp.sum`; `swarm_loss` does the batching."
            )
        return value.reshape(()).astype(row.dtype)

    return tracing.trace("loss_fn", jax.vmap(one), lambda: (batch.rows, batch.targets), {})[:2]


@functools.lru_cache(MAX_COMPILED)
def _compiled(program: Program, adapt: bool, popsize: int) -> Callable:
    @jax.jit
    def mean_loss(batch: Batch, key: jax.Array, radius: Any, data: Data) -> jax.Array:
        fixed, seed = jax.lax.stop_gradient(batch), random.seed_from_key(key)
        radius = None if radius is None else jax.lax.stop_gradient(jnp.asarray(radius, float))
        loss_fn = program.bind(data)
        losses = fixed.losses(loss_fn, fixed.rows)
        if adapt:
            slopes = probing.gradient(loss_fn, fixed, losses, seed, popsize, radius)
        else:
            slopes = published.gradient(loss_fn, fixed, seed, popsize, radius)
        slopes = jnp.where(fixed.counted[:, None], slopes, 0)
        return batch.mean(_with_slopes(losses, batch.rows, slopes))

    return mean_loss


@jax.custom_jvp
def _with_slopes(losses: jax.Array, rows: jax.Array, slopes: jax.Array) -> jax.Array:
    """Returns `losses`. Unless it is differentiated, XLA drops the work behind `slopes`."""
    return losses


@_with_slopes.defjvp
def _with_slopes_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    losses, _, slopes = primals
    return losses, jnp.sum(slopes * tangents[1], axis=1)
