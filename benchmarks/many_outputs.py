"""`swarm_loss` on the pixels of a mask and the tokens of a sequence, against cross-entropy.

Every method takes the best of the same rates on a seed of its own.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

from common import data
from common.losses import Loss, zero_one
from common.report import mean_and_spread

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import fracax
from benchmarks.metrics import cross_entropy
from benchmarks.report import publish
from benchmarks.training import Examples, trainer
from models.mlp import Mlp

TUNING_SEED, SEEDS = 50, range(3)
HIDDEN, NOISE, INK = 128, 0.3, 0.2
LENGTH, FEATURES, WORDS, VOCABULARIES = 12, 32, 16, (16, 1024)


def iou_loss(logits: jax.Array, mask: jax.Array) -> jax.Array:
    answers, truth = logits > 0, mask > 0
    both, either = (jnp.sum(x, dtype=jnp.uint16) for x in (answers & truth, answers | truth))
    return 1 - both / jnp.maximum(either, 1)


def token_errors(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    return jnp.mean(logits.argmax(axis=-1) != tokens)


def mismatch(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    return jnp.any(logits.argmax(axis=-1) != tokens)


def tuned(run: Callable[[float, int], float], rates: tuple[float, ...]) -> str:
    scores = {rate: run(rate, TUNING_SEED) for rate in rates}
    cell = mean_and_spread([run(max(rates, key=scores.__getitem__), seed) for seed in SEEDS], 3)
    print(scores, cell, flush=True)
    return cell


def pixels(folder: Path | None) -> None:
    """From a noisy picture of a garment to its silhouette."""

    def examples(split: data.Split, seed: int) -> Examples:
        images = jnp.float32(split.images.reshape(-1, 784) / 255)
        noise = NOISE * jax.random.normal(jax.random.key(seed), images.shape)
        return images + noise, jnp.float32(images > INK)

    train, test = map(examples, data.load("fashion-mnist", folder), (0, 1))

    def run(fit: Callable, rate: float, seed: int) -> float:
        model = Mlp(784, HIDDEN, 784, rngs=nnx.Rngs(seed))
        model = fit(model, rate, 1000, train, jax.random.key(seed))
        inputs, masks = (x[:10000] for x in (train if seed == TUNING_SEED else test))
        return 1 - float(jax.vmap(iou_loss)(model(inputs), masks).mean())

    losses: dict[str, Loss] = {
        "Cross-entropy": cross_entropy,
        "`swarm_loss` on IoU": fracax.swarm_loss(iou_loss),
        "`swarm_loss` on each pixel's error, `independent_axes=1`": fracax.swarm_loss(
            lambda logit, pixel: (logit > 0) != pixel, independent_axes=1
        ),
    }
    rows = [
        [name, tuned(functools.partial(run, trainer(loss, 64)), (1e-3, 3e-3, 1e-2))]
        for name, loss in losses.items()
    ]
    publish("pixels", ["Trained with", "IoU"], rows)


def tokens() -> None:
    """From noisy embeddings of words to their tokens. Scored by sequences that are wholly right."""

    def run(fit: Callable, vocabulary: int, rate: float, seed: int) -> float:
        rng = np.random.default_rng(seed)
        words = rng.integers(WORDS, size=(3000, LENGTH))
        inputs = rng.normal(size=(WORDS, FEATURES))[words] + rng.normal(
            size=(*words.shape, FEATURES)
        )
        labels = jnp.asarray(rng.choice(vocabulary, WORDS, replace=False)[words])
        model = nnx.Linear(FEATURES, vocabulary, rngs=nnx.Rngs(seed))
        model = fit(model, rate, 300, (inputs[500:], labels[500:]), jax.random.key(seed))
        return 1 - float(jax.vmap(mismatch)(model(inputs[:500]), labels[:500]).mean())

    losses: dict[str, Loss] = {
        "Cross-entropy": lambda logits, labels, key: (
            optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        ),
        "`swarm_loss` on each token's error, `independent_axes=1`": fracax.swarm_loss(
            zero_one, independent_axes=1
        ),
        "`swarm_loss` on a sequence's share of errors": fracax.swarm_loss(token_errors),
        "`swarm_loss` on exact match": fracax.swarm_loss(mismatch),
    }
    rows = []
    for name, loss in losses.items():
        runs = [functools.partial(run, trainer(loss, 8), size) for size in VOCABULARIES]
        rows.append([name, *(tuned(each, (0.01, 0.03, 0.1)) for each in runs)])
    publish("tokens", ["Trained with", *(f"Vocabulary of {n:,}" for n in VOCABULARIES)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="Fashion-MNIST's files, not a download")
    pixels(parser.parse_args().data_dir)
    tokens()
