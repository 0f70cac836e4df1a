"""Trains an image classifier on all the local devices, with a checkpoint after each epoch."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from common.data import Split
from common.losses import Loss
from common.options import InputError

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm.auto import tqdm

History = list[dict[str, float]]
CHECKPOINT_FORMAT = 1
_STEPS_AHEAD = 8  # Of the progress bar, so that an accelerator never waits for the host.


class Method(NamedTuple):
    optimizer: optax.GradientTransformation
    loss: Loss


class Trainer:
    """The data stays on the devices as bytes, and each step gathers its batch there."""

    def __init__(self, model: nnx.Module, train: Split, test: Split, batch_size: int):
        mesh = Mesh(jax.local_devices(), "batch")
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.by_example = NamedSharding(mesh, PartitionSpec("batch"))
        self.train, self.test = jax.device_put((train, test), self.everywhere)
        self.model, self.graph = model, nnx.graphdef(model)
        if len(train.labels) < mesh.size:
            raise InputError(f"There are fewer images than the {mesh.size} devices.")
        # Each device takes an equal share.
        self.batch_size = max(1, min(batch_size, len(train.labels)) // mesh.size) * mesh.size
        self._count_correct = jax.jit(self._count_correct_in)

    def start(self, method: Method) -> dict[str, Any]:
        weights, statistics = nnx.state(self.model, nnx.Param, nnx.BatchStat)
        moments = jax.jit(method.optimizer.init)(weights)
        state = {"weights": weights, "statistics": statistics, "optimizer": moments}
        # Through the host, since steps donate the state and the next method needs the model again.
        return jax.device_put(jax.device_get(state), self.everywhere)

    def compile_step(self, method: Method) -> Callable:
        """`step(state, data, index, seeds)` returns the next state and the loss."""

        def step(state: dict, data: Split, index: jax.Array, seeds: jax.Array) -> tuple:
            images, labels = self._gather(data, index)

            def loss(weights: nnx.State) -> tuple[jax.Array, nnx.State]:
                model = nnx.merge(self.graph, weights, state["statistics"], copy=True)
                logits = model(images, train=True)
                key = jax.random.wrap_key_data(seeds, impl="threefry2x32")
                return method.loss(logits, labels, key), nnx.state(model, nnx.BatchStat)

            weights = state["weights"]
            (value, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(weights)
            updates, moments = method.optimizer.update(gradient, state["optimizer"], weights)
            weights = optax.apply_updates(weights, updates)
            return {"weights": weights, "statistics": statistics, "optimizer": moments}, value

        return jax.jit(step, donate_argnums=0, out_shardings=self.everywhere)

    def accuracy(self, state: dict[str, Any]) -> float:
        count = len(self.test.labels)
        batches = np.arange(math.ceil(count / self.batch_size) * self.batch_size)
        correct = [
            self._count_correct(state["weights"], state["statistics"], self.test, index)
            for index in batches.reshape(-1, self.batch_size)
        ]
        return float(np.sum(jax.device_get(correct))) / count

    def fit(self, name: str, method: Method, epochs: int, seed: int, folder: Path) -> History:
        """Goes on from the last checkpoint in `folder`. Stops after an epoch that diverged."""
        state, step = self.start(method), self.compile_step(method)
        history: History = []
        steps = len(self.train.labels) // self.batch_size
        with ocp.CheckpointManager(
            folder.resolve(),
            options=ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True),
            metadata={"format": CHECKPOINT_FORMAT},
        ) as checkpoints:
            if checkpoints.latest_step() is not None:
                items = {
                    "state": ocp.args.StandardRestore(state),
                    "history": ocp.args.JsonRestore(),
                }
                saved = checkpoints.restore(None, args=ocp.args.Composite(**items))
                state, history = saved["state"], saved["history"]
                print(f"{name}: resuming after epoch {len(history)}")
            while len(history) < epochs and not has_diverged(history):
                # Seeded by the epoch, so that a resumed run repeats an unbroken one.
                rng = np.random.default_rng([seed, len(history)])
                order = rng.permutation(len(self.train.labels))[: steps * self.batch_size]
                losses, label = [], f"{name}, epoch {len(history) + 1} of {epochs}"
                for index in tqdm(order.reshape(steps, -1), label, unit="step", leave=False):
                    seeds = rng.integers(2**32, size=2, dtype=np.uint32)
                    state, loss = step(state, self.train, index, seeds)
                    losses.append(loss)
                    jax.block_until_ready(losses[-_STEPS_AHEAD:][0])
                mean = float(np.mean(jax.device_get(losses)))
                history = [*history, {"loss": mean, "accuracy": self.accuracy(state)}]
                items = {
                    "state": ocp.args.StandardSave(state),
                    "history": ocp.args.JsonSave(history),
                }
                checkpoints.save(len(history), args=ocp.args.Composite(**items))
        return history[:epochs]

    def _gather(self, data: Split, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        index = jax.lax.with_sharding_constraint(index, self.by_example)
        return data.images[index].astype(jnp.float32) / 127.5 - 1, data.labels[index]

    def _count_correct_in(
        self, weights: Any, statistics: Any, data: Split, index: jax.Array
    ) -> Any:
        images, labels = self._gather(data, index)
        logits = nnx.merge(self.graph, weights, statistics)(images, train=False)
        correct = jnp.sum((logits.argmax(axis=1) == labels) & (index < len(data.labels)))
        return jnp.where(jnp.isfinite(logits).all(), correct, jnp.nan)


def has_diverged(history: History) -> bool:
    """The accuracy counts too, since the 0-1 loss stays finite whatever the logits."""
    return not all(math.isfinite(value) for epoch in history for value in epoch.values())
