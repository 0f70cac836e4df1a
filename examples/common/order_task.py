"""A training run whose order and learning rate are to be tuned."""

import argparse
from collections.abc import Callable

from common import data, options
from common.losses import autodiff, cross_entropy
from common.optimizers import FRACTIONAL

import jax
import numpy as np
import optax

from fracax import Range
from models import mlp

BOUNDS = {"order": Range(0.1, 1.9), "rate": Range(1e-4, 10, log=True)}
HIDDEN, BATCH = 32, 64


def new_parser(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = options.new_parser(description, name)
    options.add_data(parser, data.NAMES)
    parser.add_argument("--optimizer", choices=FRACTIONAL, default="fsgd", help="to tune")
    parser.add_argument("--steps", type=options.count, default=200, help="of each training run")
    return parser


def validation_loss(args: argparse.Namespace) -> Callable[[dict], jax.Array]:
    """The order is traced like the rate, so the run compiles once."""
    train, _ = data.load(args.dataset, args.data_dir)
    cut = len(train.labels) - min(len(train.labels) // 5, 2000)
    parts = train.take(slice(cut)), train.take(slice(cut, None))
    splits = jax.device_put(tuple((part.images / np.float32(255), part.labels) for part in parts))

    @jax.jit
    def run(x: dict, splits: tuple) -> jax.Array:
        (images, labels), held_out = splits
        # At a constant rate, the last few batches would decide the result more than `x` does.
        rate = optax.linear_schedule(x["rate"], 0, args.steps)
        optimizer, loss = FRACTIONAL[args.optimizer](rate, nu=x["order"]), autodiff(cross_entropy)
        sizes, key = (images[0].size, HIDDEN, data.CLASSES), jax.random.key(args.seed)
        model = mlp.fit(sizes, optimizer, loss, (images, labels), key, args.steps, BATCH)
        return loss(model(held_out[0]), held_out[1], key)

    return lambda x: run(x, splits)
