"""One recipe for every classifier and optimizer: a short warm-up, and then a rate that falls."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from common.losses import autodiff, cross_entropy

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import fracax
import resnet18

_WARM_UP = 0.1
_DECAY = 0.01
OPTIMIZERS: dict[str, Callable] = {
    "AdamW": lambda rate, nu: optax.adamw(rate, weight_decay=_DECAY),
    "FAdamW": lambda rate, nu: fracax.fadamw(rate, nu, weight_decay=_DECAY),
    "FAdamW, RMS basis": lambda rate, nu: fracax.fadamw(rate, nu, weight_decay=_DECAY, basis="rms"),
    "SGD": lambda rate, nu: optax.sgd(rate),
    "SGD, momentum": lambda rate, nu: optax.sgd(rate / 10, 0.9),
    "FSGD": fracax.fsgd,
}
# These go through AdamW.
LOSSES = {
    "Swarm, as published": resnet18.LOSSES["swarm-paper"],
    "Its control, with no swarm": resnet18.LOSSES["control"],
}
ORDERS = (1.25, 1.5, 1.9)


class Examples(NamedTuple):
    inputs: Any  # A pytree with a row for each.
    labels: Any

    def take(self, rows: Any) -> "Examples":
        return jax.tree.map(lambda array: array[rows], self)


@dataclasses.dataclass(frozen=True)
class Problem:
    build: Callable[[int], nnx.Module]  # From a seed.
    apply: Callable[[Any, Any, jax.Array | None], jax.Array]  # A key means training.
    train: Examples
    validation: Examples
    test: Examples
    epochs: int
    batch_size: int
    adam_rate: float  # Where the search for each rate starts.
    sgd_rate: float
    typical_gradient: float = 1e-3  # Only for a first guess at FSGD's rate.
    trial_epochs: int | None = None  # Of the runs that choose a rate, if those are shorter.

    def first_rate(self, method: str, nu: float) -> float:
        if "SGD" not in method:
            return self.adam_rate
        return self.sgd_rate * self.typical_gradient ** (nu - 1) * math.gamma(2 - nu)


class Trainer:
    """It compiles once for all orders, rates and seeds."""

    def __init__(self, problem: Problem, method: str):
        self._problem, self._method = problem, method
        self._batches = len(problem.train.labels) // problem.batch_size
        self._data = jax.device_put((problem.train, problem.validation, problem.test))
        self._init = jax.jit(lambda weights: self._optimizer(1.0, 1.0, 1.0).init(weights))
        self._answer = jax.jit(lambda model, inputs: problem.apply(model, inputs, None).argmax(1))
        self._compiled: Any = None

    def __call__(self, nu: float, rate: float, seed: int) -> dict[str, Any]:
        """The accuracy, each class's recall and a step's memory. Seed 0 sees no test data."""
        problem, rng = self._problem, np.random.default_rng(seed)
        model = problem.build(seed)
        graph, (weights, rest) = nnx.graphdef(model), nnx.state(model, nnx.Param, nnx.BatchStat)
        leaves, tree = jax.tree.flatten((weights, rest, self._init(weights)))
        epochs = problem.epochs if seed else problem.trial_epochs or problem.epochs
        numbers = [jnp.float32(number) for number in (nu, rate, epochs * self._batches)]
        for _ in range(epochs):
            order = rng.permutation(len(problem.train.labels))[: self._batches * problem.batch_size]
            for rows in order.reshape(self._batches, -1).astype(np.int32):
                inputs = leaves, self._data[0], rows, rng.integers(2**31, dtype=np.int32), *numbers
                if self._compiled is None:
                    step = functools.partial(self._step, graph, tree)
                    self._compiled = jax.jit(step, donate_argnums=0).lower(*inputs).compile()
                leaves = self._compiled(*inputs)
        model = nnx.merge(graph, *jax.tree.unflatten(tree, leaves)[:2])
        memory = self._compiled.memory_analysis()
        return {
            "test" if seed else "validation": self._score(model, self._data[2 if seed else 1]),
            "bytes": sum(leaf.nbytes for leaf in leaves) + memory.temp_size_in_bytes,
        }

    def _optimizer(self, nu: Any, rate: Any, steps: Any) -> optax.GradientTransformation:
        def shape(count: Any) -> jax.Array:
            done = (count + 0.5) / steps
            return jnp.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))

        optimizer = OPTIMIZERS["AdamW" if self._method in LOSSES else self._method](rate, nu)
        return optax.chain(optimizer, optax.scale_by_schedule(shape))

    def _step(
        self,
        graph: Any,
        tree: Any,
        leaves: list,
        data: Examples,
        rows: Any,
        seed: Any,
        *numbers: Any,
    ) -> list:
        (weights, rest, moments), batch = tree.unflatten(leaves), data.take(rows)
        model_key, loss_key = jax.random.split(jax.random.key(seed))

        def loss(weights: nnx.State) -> tuple[jax.Array, nnx.State]:
            model = nnx.merge(graph, weights, rest, copy=True)
            logits = self._problem.apply(model, batch.inputs, model_key)
            value = LOSSES.get(self._method, autodiff(cross_entropy))(
                logits, batch.labels, loss_key
            )
            return value, nnx.state(model, nnx.BatchStat)

        gradient, rest = jax.grad(loss, has_aux=True)(weights)
        updates, moments = self._optimizer(*numbers).update(gradient, moments, weights)
        return jax.tree.leaves((optax.apply_updates(weights, updates), rest, moments))

    def _score(self, model: nnx.Module, examples: Examples) -> dict[str, Any]:
        labels, size = np.asarray(examples.labels), 250
        rows = np.resize(np.arange(len(labels)), (math.ceil(len(labels) / size), size))
        answers = np.concatenate([self._answer(model, examples.take(r).inputs) for r in rows])
        is_right = answers[: len(labels)] == labels
        recalls = np.bincount(labels, is_right) / np.bincount(labels)
        return {"accuracy": round(is_right.mean(), 4), "recalls": recalls.round(4).tolist()}
