"""Catches a `loss_fn` that is not what `swarm_loss` was told it is."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from fracax.loss.batch import Batch, LossFn
from fracax.solver.problem.arrays import Array, check_real

ONE_EXAMPLE = (
    "`swarm_loss` calls `loss_fn` on one example. For a metric of a whole batch, such as F1 or "
    "AUC, pass `per_example=False`."
)


@contextlib.contextmanager
def naming_the_call(per_example: bool) -> Iterator[None]:
    """A metric of a batch that gets one example mostly fails on its shapes."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        if per_example:
            error.add_note(ONE_EXAMPLE)
        raise


def scalar(value: Array, per_example: bool) -> Array:
    check_real("loss_fn", value)
    if value.dtype.kind in "OSU":
        raise TypeError(f"`loss_fn` must return a number, but returned {value}.")
    if value.size != 1:
        advice = "`swarm_loss` does the batching" if per_example else "or drop `per_example=False`"
        raise ValueError(
            f"`loss_fn` must return a scalar for {'one example' if per_example else 'the batch'}, "
            f"but returned shape {value.shape}. Reduce it with `sum`; {advice}."
        )
    return value.reshape(())


def has_both_labels(outputs: Any, labels: Any) -> bool:
    """Whether a batch is one score and one binary label for each example, with some of each."""
    is_single = all(isinstance(x, np.ndarray) and x.size == len(x) for x in (outputs, labels))
    return is_single and set(labels.ravel().tolist()) == {0, 1}


def refuse_batch_metric_on_host(loss_fn: Callable, outputs: np.ndarray, labels: np.ndarray) -> None:
    """Raises if a negative example's score has no effect alone, but has one beside a positive."""
    pair, scores = labels[[labels.argmin(), labels.argmax()]], np.full_like(outputs[:2], 2)
    flipped = scores.copy()
    flipped[0] = -2
    try:
        with np.errstate(all="ignore"):
            alone = [loss_fn(x[0].copy(), pair[0].copy()) for x in (scores, flipped)]
            together = [np.asarray(loss_fn(x, pair.copy())).item() for x in (scores, flipped)]
        is_metric = not abs(alone[0] - alone[1]) > 0 and abs(together[0] - together[1]) > 0
    except Exception:  # A loss of one example need not take a batch.
        return
    if is_metric:
        raise ValueError(f"`loss_fn` compares examples with each other, but {ONE_EXAMPLE}")


def refuse_batch_metric(loss_fn: LossFn, batch: Batch) -> None:
    """Raises for a ratio of counts over examples, such as F1, that was given one label.

    Its mark is a sum of one number: either the counts themselves, or a mean over the classes of
    their ratios after the counts have used up the class axis.
    """
    if batch.target_numbers().shape[1] != 1:
        return
    jaxpr = jax.make_jaxpr(lambda rows: batch.losses(loss_fn, rows))(batch.rows).jaxpr
    traits: dict[Any, set[str]] = defaultdict(set, {jaxpr.invars[0]: {"output"}})
    for equation in jaxpr.eqns:
        inputs = [set() if isinstance(x, Literal) else traits[x] for x in equation.invars]
        found, name = set().union(*inputs), equation.primitive.name
        result: Any = equation.outvars[0].aval if equation.outvars else None
        if "output" in found and result and not jnp.issubdtype(result.dtype, jnp.floating):
            found.add("decision")
        if name == "reduce_sum":
            found |= {"count"} if "decision" in found else set()
            if equation.invars[0].aval.size == result.size:
                found |= {"lone", *(f"lone {trait}" for trait in found & {"decision", "ratio"})}
        if name == "div" and all("count" in side for side in inputs):
            found.add("ratio")
        is_rate = name == "div" and "lone decision" in inputs[0] and "lone" in inputs[1]
        if is_rate or "lone ratio" in found:
            raise ValueError(
                f"`loss_fn` divides counts over a batch, but {ONE_EXAMPLE} If it is meant for one "
                "example, remove the `sum` or `mean` that it takes of a single number."
            )
        traits.update(dict.fromkeys(equation.outvars, found))
