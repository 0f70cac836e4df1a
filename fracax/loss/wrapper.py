"""The loss that users call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fracax.loss import metric, misuse, probing, published
from fracax.loss.batch import Batch, check, fold
from fracax.loss.host import HostLoss
from fracax.loss.options import Options, check_radius
from fracax.solver.numerics import random
from fracax.solver.numerics.derivatives import without_derivative
from fracax.solver.numerics.program import MAX_COMPILED, Data, Program
from fracax.solver.problem import tracing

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
    per_example: bool = True,
    host: bool = False,
    *,
    independent_axes: int | Sequence[int] = (),
    adapt: bool = True,
    popsize: int | None = None,
    max_evals: int | None = None,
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
        per_example: `False` takes `loss_fn(outputs, targets)`, a metric of the whole batch such as
            F1 or AUC. Lower is better.
        host: `True` calls `loss_fn` in Python with NumPy arrays, also from a jitted step.
        independent_axes: Axes of the outputs and targets, such as that of tokens, whose positions
            are scored apart. `loss_fn` then sees one position. Axis 0 is that of the examples.
        adapt: `False` is the published method, which pulls the outputs towards the labels.
        popsize: The most probes about each output in one round: an even number, by default 64, or
            16 for a metric. With `adapt=False`, the number of swarm particles, by default 10.
        max_evals: The most evaluations of `loss_fn` for each example in a step, at least 4. The
            loss is then smoothed with no test of whether it needs to be.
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
    options = Options.of(per_example, independent_axes, adapt, popsize, max_evals)
    check_radius(radius)
    on_host = HostLoss(loss_fn, options.per_example) if host else None

    def loss(
        outputs: Any, targets: Any, key: jax.Array, weights: ArrayLike | None = None
    ) -> jax.Array:
        if weights is not None and not options.per_example:
            raise ValueError("A metric of the batch takes no `weights`. Put them in the targets.")
        if options.axes:
            outputs, targets, weights = fold(options.axes, outputs, targets, weights)
        batch, key = _batch(*check(outputs, targets, weights)), random.check_key(key)
        options.check_size(*batch.rows.shape)
        program, data = _trace(loss_fn, on_host, batch, options.per_example)
        mean_loss = functools.partial(_compiled(program, options), batch, key, radius)
        return without_derivative(mean_loss, data, _NO_DERIVATIVE)

    return loss


_batch = jax.jit(Batch.of)


def _trace(
    loss_fn: Callable, on_host: HostLoss | None, batch: Batch, per_example: bool
) -> tuple[Program, Data]:
    """A metric is traced for one batch, and any other loss for a batch of examples."""

    def one(rows: jax.Array, wanted: jax.Array, target: Any) -> jax.Array:
        output = batch.layout.unflatten(rows)
        if on_host:
            return on_host.traced(output, target, wanted)
        try:
            with misuse.naming_the_call(per_example):
                value = jnp.asarray(loss_fn(output, target))
        except tracing.NOT_TRACEABLE as error:
            raise TypeError(
                "JAX cannot trace `loss_fn`. Write it with `jax.numpy` and `jnp.where`, or pass "
                "`host=True` to call it with NumPy arrays."
            ) from error
        return misuse.scalar(value, per_example).astype(rows.dtype)

    def inputs() -> tuple:
        return batch.rows, _counted.eval_shape(batch) if per_example else np.True_, batch.targets

    return tracing.trace("loss_fn", jax.vmap(one) if per_example else one, inputs, {})[:2]


_counted = jax.jit(lambda batch: batch.counted)


@functools.lru_cache(MAX_COMPILED)
def _compiled(program: Program, options: Options) -> Callable:
    @jax.jit
    def mean_loss(batch: Batch, key: jax.Array, radius: Any, data: Data) -> jax.Array:
        fixed, seed = jax.lax.stop_gradient(batch), random.seed_from_key(key)
        radius = None if radius is None else jax.lax.stop_gradient(jnp.asarray(radius, float))
        loss_fn = program.bind(data)
        if options.per_example:
            misuse.refuse_batch_metric(loss_fn, fixed)
            losses = fixed.losses(loss_fn, fixed.rows)
        else:
            loss_fn, losses = metric.for_each_example(loss_fn, fixed, options.plan.popsize)
        if options.adapt:
            slopes = probing.gradient(loss_fn, fixed, losses, seed, options.plan, radius)
        else:
            slopes = published.gradient(loss_fn, fixed, seed, options.plan.popsize, radius)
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
