"""The classifiers and their data. Each size is what a few hours of two cores allow."""

import functools
import re
from pathlib import Path

from common import data

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from benchmarks.papers.training import Examples, Problem
from fracax.models import Bert, ResNet18, Tokenizer
from models.mlp import Mlp

RARE_CLASSES, RARE_SHARE = [1, 3, 5, 7, 9], 0.02
BERT = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
# The larger files that have a topic.
TOPICS = [
    "art",
    "computers",
    "definitions",
    "men-women",
    "politics",
    "science",
    "songs-poems",
    "work",
]


def fashion(folder: Path | None, validation: int = 5000) -> tuple[Examples, Examples, Examples]:
    train, test = (Examples(*split) for split in data.load("fashion-mnist", folder))
    return train.take(slice(validation, None)), train.take(slice(validation)), test


def rare_classes(folder: Path | None) -> Problem:
    train, validation, test = fashion(folder)
    is_common = ~np.isin(train.labels, RARE_CLASSES)
    train = train.take(is_common | (np.random.default_rng(0).random(len(is_common)) < RARE_SHARE))
    return Problem(
        lambda seed: Mlp(784, 256, data.CLASSES, rngs=nnx.Rngs(seed)),
        lambda model, images, key: model(images / 255),
        *(train, validation, test),
        epochs=10,
        batch_size=128,
        adam_rate=3e-3,
        sgd_rate=0.3,
    )


def bert_transfer(folder: Path) -> Problem:
    """The name under a quotation would give its file away, so it is cut off."""
    topics: dict[str, int] = {}
    for label, topic in enumerate(TOPICS):
        for fortune in (folder / topic).read_text("utf-8", "replace").split("\n%\n"):
            topics.setdefault(" ".join(re.split(r"\n\s+--", fortune)[0].split()), label)
    topics.pop("", None)
    tokens = Tokenizer.from_pretrained(BERT)(topics, length=32)
    examples = Examples(tokens, np.array(list(topics.values()), np.int32))
    test, validation, train = np.split(
        np.random.default_rng(0).permutation(len(topics)), [1500, 2250]
    )
    return Problem(
        lambda seed: Bert.from_pretrained(BERT, classes=TOPICS, rngs=nnx.Rngs(seed)),
        lambda model, tokens, key: model.classify(tokens, None if key is None else nnx.Rngs(key)),
        *(examples.take(train), examples.take(validation), examples.take(test)),
        epochs=2,
        batch_size=32,
        adam_rate=1e-4,
        sgd_rate=0.1,
        typical_gradient=0.02,
        trial_epochs=1,
    )


def resnet_transfer(folder: Path | None) -> Problem:
    def apply(model: ResNet18, images: jax.Array, key: jax.Array | None) -> jax.Array:
        return model(images.repeat(2, 1).repeat(2, 2), train=key is not None)

    train, validation, test = fashion(folder, 2000)
    return Problem(
        lambda seed: ResNet18.from_pretrained(RESNET, classes=data.CLASSES, rngs=nnx.Rngs(seed)),
        apply,
        *(train.take(slice(4000)), validation, test),
        epochs=1,
        batch_size=32,
        adam_rate=1e-3,
        sgd_rate=0.3,
        typical_gradient=0.03,
    )


def resnet_from_scratch(folder: Path | None, width: int = 16) -> Problem:
    def apply(model: ResNet18, images: jax.Array, key: jax.Array | None) -> jax.Array:
        if key is not None:
            is_flipped = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
            images = jnp.where(is_flipped, images[:, :, ::-1], images)
        # Squares of 2x2 pixels become four channels, for a quarter of the work.
        squares = images.reshape(-1, 14, 2, 14, 2).swapaxes(2, 3).reshape(-1, 14, 14, 4)
        return model(squares, train=key is not None)

    build = functools.partial(ResNet18, data.CLASSES, channels=4, width=width, small_images=True)
    return Problem(
        lambda seed: build(rngs=nnx.Rngs(seed)),
        apply,
        *fashion(folder),
        epochs=5,
        batch_size=64,
        adam_rate=1e-2,
        sgd_rate=0.3,
        typical_gradient=0.01,
        trial_epochs=1,
    )
