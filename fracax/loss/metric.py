"""A metric of a whole batch, as a loss for each example."""

import jax
import jax.numpy as jnp

from fracax.loss.batch import Batch, LossFn


def for_each_example(metric: LossFn, batch: Batch, popsize: int) -> tuple[LossFn, jax.Array]:
    """An example's loss is the metric with its output moved and all others left as they are.

    So no example's probes add noise to another's. Also returns the losses at the outputs.
    """
    places, targets = jnp.arange(len(batch.rows)), jax.tree.leaves(batch.targets)

    def loss_fn(rows: jax.Array, wanted: jax.Array, *_: jax.Array) -> list[jax.Array]:
        def moved(example: tuple) -> jax.Array:
            place, row, is_wanted = example
            outputs = jnp.where((places == place)[:, None], row[None], batch.rows)
            return metric(outputs, is_wanted, *targets)[0]

        return [batch.map(moved, (places[: len(rows)], rows, wanted), popsize)]

    (value,) = metric(batch.rows, jnp.array(True), *targets)
    return loss_fn, value + jnp.zeros_like(batch.weights)
