"""What `swarm_loss` is worth: a network with 128 hidden units on Fashion-MNIST, three seeds.

Nothing is tuned: every method gets Adam at 1e-3, 3,000 steps of 128, and its own defaults.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import data
from common.losses import Loss, autodiff, control, cross_entropy, squared_error, zero_one
from common.report import mean_and_spread

import adaswarm.nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

import fracax
from benchmarks import torch_models
from benchmarks.report import publish
from models import mlp

HIDDEN, STEPS, BATCH, RATE, SEEDS = 128, 3000, 128, 1e-3, range(3)
# By label and answer: a missed shirt costs 10, a missed pullover 4, and a wrong "coat" treble.
COSTS = np.outer([1, 1, 4, 1, 1, 1, 10, 1, 1, 1], [1, 1, 1, 1, 3, 1, 1, 1, 1, 1]) * (1 - np.eye(10))
Examples = tuple[np.ndarray, np.ndarray]


def cost(logits: jax.Array, label: jax.Array) -> jax.Array:
    return jnp.asarray(COSTS)[label, logits.argmax()]


def stepped(output: Any, target: Any, xp: Any = jnp) -> Any:
    """Each unit begun costs 5 when short, and each whole unit 1 when over."""
    return xp.where(output < target, 5 * xp.ceil(target - output), xp.floor(output - target))


def wells(output: Any, target: Any, xp: Any = jnp) -> Any:
    """A well at the label and at every second unit from it. The deepest is 2 above."""
    miss = output - target - 2
    return xp.abs(miss) / 2 + 1 - xp.cos(np.pi * miss)


def classification(split: data.Split) -> Examples:
    return split.images.reshape(-1, 784) / np.float32(255), split.labels


def regression(split: data.Split) -> Examples:
    """From an image's upper half to the ink in its lower half, in tens of full pixels."""
    upper, lower = np.split(classification(split)[0], 2, axis=1)
    return upper, lower.sum(axis=1, keepdims=True) / 10


def sizes(train: Examples) -> tuple[int, int, int]:
    return train[0].shape[1], HIDDEN, 1 if train[1].ndim == 2 else data.CLASSES


def outputs(loss: Loss, train: Examples, test: Examples) -> np.ndarray:
    """On the test inputs, for each seed."""
    fit = functools.partial(mlp.fit, sizes(train), optax.adam(RATE), loss, steps=STEPS)
    run = jax.jit(lambda key, train, inputs: fit(train, key)(inputs))
    return np.array([run(jax.random.key(seed), train, test[0]) for seed in SEEDS])


def adaswarm_outputs(loss_fn: Callable, train: Examples, test: Examples) -> np.ndarray:
    """With a swarm for each example, which its authors recommend for such losses."""
    inputs, targets = map(torch.tensor, train)
    elementwise = functools.partial(loss_fn, xp=torch)
    if loss_fn is cost:
        targets, table = 5.0 * torch.eye(data.CLASSES)[targets] - 4, torch.tensor(COSTS).float()

        def elementwise(logits: torch.Tensor, fixed: torch.Tensor) -> torch.Tensor:  # type: ignore[misc]
            return table[fixed.argmax(-1), logits.argmax(-1)][..., None].expand_as(logits)

    results = []
    for seed in SEEDS:
        torch.manual_seed(seed)
        model = torch_models.mlp(*sizes(train))
        loss = adaswarm.nn.SwarmLoss(elementwise, per_sample=True)
        optimizer = torch.optim.Adam(model.parameters(), RATE)
        for index in torch.randint(len(inputs), (STEPS, BATCH)):
            optimizer.zero_grad()
            loss(model(inputs[index]), targets[index]).backward()
            optimizer.step()
        results.append(model(torch.tensor(test[0])).detach().numpy())
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data-dir", type=Path, help="Fashion-MNIST's files, instead of a download"
    )
    splits = data.load("fashion-mnist", parser.parse_args().data_dir)
    columns: dict[str, dict[str, str]] = {}
    for task, usual, fixed, named in [
        (
            classification,
            cross_entropy,
            control,
            {"Cross-entropy": cross_entropy, "0-1": zero_one, "Cost table": cost},
        ),
        (regression, squared_error, squared_error, {"Stepped": stepped, "Wells": wells}),
    ]:
        train, test = map(task, splits)
        plain = {loss: outputs(autodiff(loss), train, test) for loss in {usual, fixed}}
        for name, loss_fn in named.items():  # type: ignore[attr-defined]
            found = {
                "`swarm_loss`": outputs(fracax.swarm_loss(loss_fn), train, test),
                "`adapt=False`": outputs(fracax.swarm_loss(loss_fn, adapt=False), train, test),
                "Control": plain[fixed],
                "Autodiff on the usual loss": plain[usual],
            }
            if loss_fn is cost:
                found["The same, then the cheapest answer"] = -jax.nn.softmax(plain[usual]) @ COSTS
            if loss_fn in (cross_entropy, zero_one):
                name, measure, digits = (
                    f"{name}: accuracy, %",
                    lambda y, t: 100 - 100 * zero_one(y, t),
                    1,
                )
            else:
                found["AdaSwarm's `SwarmLoss`"] = adaswarm_outputs(loss_fn, train, test)
                measure, digits = loss_fn, 2
            columns[name] = {
                method: mean_and_spread(
                    [jax.vmap(measure)(y, test[1]).mean() for y in seeds], digits
                )
                for method, seeds in found.items()
            }
            print(name, columns[name], flush=True)
    rows = [[m, *(c.get(m, "") for c in columns.values())] for m in columns["Cost table"]]
    publish("swarm-training", ["Trained with", *columns], rows)


if __name__ == "__main__":
    main()
