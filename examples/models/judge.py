"""Marks generated images with a classifier that never meets the GAN."""

from typing import Any, NamedTuple

from common.data import CLASSES, Split
from common.sweep import Setting, Sweep, grid

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
from flax import nnx

from fracax.models.gan import SIDE
from models.mlp import Mlp

_BATCH = 48
_CONFIDENT = 0.9
_LEAST_SHARE = 0.01  # Of all the samples, for a class to count as covered.


class Score(NamedTuple):
    recognisable: float  # The share of samples that the classifier is 90% sure of.
    classes: int
    frechet: float  # Between the classifier's features of the samples and of real test images.


class Classifier(nnx.Module):
    """Has one more class, "none of them": without it, noise too gets a confident label."""

    def __init__(self, rngs: nnx.Rngs):
        self.body = Mlp(SIDE**2, 256, 64, rngs=rngs)
        self.head = nnx.Linear(64, CLASSES + 1, rngs=rngs)

    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits and the features, for pixels from 0 to 1."""
        features = nnx.relu(self.body(images))
        return self.head(features), features


_GRAPH = nnx.graphdef(nnx.eval_shape(lambda: Classifier(nnx.Rngs(0))))


class _Training:
    def __init__(self, steps: int):
        self.optimizer = optax.adam(optax.cosine_decay_schedule(3e-3, steps))

    def init(self, setting: Setting, key: jax.Array) -> tuple:
        weights = nnx.state(Classifier(nnx.Rngs(key)))
        return weights, self.optimizer.init(weights)

    def step(self, state: tuple, setting: Setting, key: jax.Array, data: Split) -> tuple:
        images, labels = _examples(key, data)

        def loss(weights: Any) -> jax.Array:
            logits, _ = nnx.merge(_GRAPH, weights)(images)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradient = jax.value_and_grad(loss)(state[0])
        updates, moments = self.optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    def evaluate(self, state: tuple, data: Split) -> Any:
        return state[0]


def _examples(key: jax.Array, data: Split) -> tuple[jax.Array, jax.Array]:
    """Real images, moved a little, and the ways in which a generator fails."""
    pick, move, level, speckle = jax.random.split(key, 4)
    index = jax.random.randint(pick, (_BATCH,), 0, len(data.labels))
    real = jnp.roll(data.images[index] / 255, jax.random.randint(move, (2,), -1, 2), (1, 2))
    groups = real.reshape(6, -1, *real.shape[1:])
    blur = groups.mean(axis=0)
    noise = jax.random.uniform(speckle, blur.shape)
    strength = jax.random.uniform(level, (len(blur), 1, 1, 1))
    failures = jnp.concatenate(
        [blur, groups[:3].max(axis=0), noise < blur * (0.5 + strength), strength * noise]
    )
    labels = jnp.concatenate([data.labels[index], jnp.full(len(failures), CLASSES)])
    return jnp.concatenate([real, failures]), labels


@jax.jit
def _classify(weights: Any, images: np.ndarray) -> tuple[jax.Array, jax.Array]:
    logits, features = nnx.merge(_GRAPH, weights)(jnp.asarray(images) / 255)
    return nnx.softmax(logits)[:, :CLASSES], features


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Between normal distributions fitted to two sets of rows."""
    first, second = np.cov(a, rowvar=False), np.cov(b, rowvar=False)
    shared = np.sqrt(np.maximum(scipy.linalg.eigvals(first @ second).real, 0)).sum()
    return float(
        np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2) + np.trace(first + second) - 2 * shared
    )


class Judge:
    def __init__(self, train: Split, test: Split, steps: int):
        trained = Sweep(_Training(steps), train, steps)(grid([1], [0], [0]), "classifier")
        self.weights = jax.tree.map(lambda leaf: jnp.asarray(leaf[0]), trained.kept)
        chances, self.real_features = map(np.asarray, _classify(self.weights, test.images))
        self.accuracy = float(np.mean(chances.argmax(axis=1) == test.labels))

    def __call__(self, images: np.ndarray) -> Score:
        """Takes bytes, like the data."""
        chances, features = map(np.asarray, _classify(self.weights, images))
        shares = np.mean(chances >= _CONFIDENT, axis=0)
        distance = frechet_distance(features, self.real_features)
        return Score(float(shares.sum()), int(np.sum(shares >= _LEAST_SHARE)), distance)
