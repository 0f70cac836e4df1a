"""Tuning tasks on the data that scikit-learn ships. Each returns a held-out error."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import sklearn
from sklearn import datasets, linear_model, neighbors, svm, tree
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import fracax
from fracax import Choice, Range


class Task(NamedTuple):
    name: str
    fun: Callable[[dict], float]
    bounds: dict


@functools.cache
def split(name: str, train_size: int) -> list[np.ndarray]:
    inputs, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    inputs = inputs / 16 if name == "digits" else scale(inputs)
    test_size = min(500, len(inputs) - train_size)
    return train_test_split(
        inputs, targets, train_size=train_size, test_size=test_size, random_state=0
    )


@functools.cache
def components(train_size: int) -> list[np.ndarray]:
    train, test, *targets = split("digits", train_size)
    fitted = PCA().fit(train)
    return [fitted.transform(train), fitted.transform(test), *targets]


def error(model: Any, train: Any, test: Any, known: Any, wanted: Any) -> float:
    with warnings.catch_warnings(action="ignore"), sklearn.config_context(assume_finite=True):
        guesses = model.fit(train, known).predict(test)
    if sklearn.base.is_classifier(model):
        return float(np.mean(guesses != wanted))
    return float(np.mean((guesses - wanted) ** 2) / np.var(wanted))


def nearest_neighbours(x: dict) -> float:
    train, test, *targets = components(300)
    units = train.std(axis=0)[: x["components"]] ** x["whitening"]
    model = neighbors.KNeighborsClassifier(
        x["neighbours"], weights=x["weights"], metric=x["metric"], algorithm="brute"
    )
    return error(model, *(part[:, : len(units)] / units for part in (train, test)), *targets)


@functools.partial(jax.jit, static_argnums=0)
def _train(name: str, order: float, rate: float, decay: float, data: list) -> jax.Array:
    train, test, known, wanted = data
    keys = jax.random.split(jax.random.key(0))
    weights = [
        jax.random.normal(k, s) / s[0] ** 0.5
        for k, s in zip(keys, [(64, 24), (24, 10)], strict=True)
    ]
    rates = optax.linear_schedule(rate, 0, 80)
    optimizer = optax.chain(optax.add_decayed_weights(decay), getattr(fracax, name)(rates, order))

    def loss(weights: list, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        logits = jax.nn.relu(inputs @ weights[0]) @ weights[1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(carry: tuple, rows: jax.Array) -> tuple[tuple, None]:
        updates, state = optimizer.update(
            jax.grad(loss)(carry[0], train[rows], known[rows]), carry[1], carry[0]
        )
        return (optax.apply_updates(carry[0], updates), state), None

    batches = jnp.arange(80 * 32).reshape(80, 32) % len(train)
    return loss(jax.lax.scan(step, (weights, optimizer.init(weights)), batches)[0][0], test, wanted)


def fractional(x: dict) -> float:
    return float(_train(x["optimizer"], x["order"], x["rate"], x["decay"], split("digits", 640)))


def _log(low: float, high: float, integer: bool = False) -> Range:
    return Range(low, high, log=True, integer=integer)


TASKS = [
    Task(
        "SVC, digits",
        lambda x: error(svm.SVC(**x), *split("digits", 150)),
        {
            "C": _log(1e-3, 1e4),
            "gamma": _log(1e-5, 10),
            "kernel": Choice(["rbf", "poly", "sigmoid"]),
            "degree": Range(1, 5, integer=True),
            "coef0": Range(-1, 1),
        },
    ),
    Task(
        "SVR, diabetes",
        lambda x: error(svm.SVR(max_iter=2000, **x), *split("diabetes", 200)),
        {
            "C": _log(1e-2, 1e5),
            "gamma": _log(1e-5, 10),
            "epsilon": _log(1e-2, 100),
            "kernel": Choice(["rbf", "poly", "sigmoid"]),
        },
    ),
    Task(
        "Decision tree, diabetes",
        lambda x: error(tree.DecisionTreeRegressor(random_state=0, **x), *split("diabetes", 250)),
        {
            "max_depth": Range(1, 12, integer=True),
            "min_samples_leaf": _log(1, 60, integer=True),
            "max_features": Range(0.1, 1),
            "ccp_alpha": _log(1e-2, 1e3),
            "splitter": Choice(["best", "random"]),
        },
    ),
    Task(
        "PCA and neighbours, digits",
        nearest_neighbours,
        {
            "components": Range(2, 50, integer=True),
            "whitening": Range(0, 1),
            "neighbours": _log(1, 50, integer=True),
            "weights": Choice(["uniform", "distance"]),
            "metric": Choice(["euclidean", "manhattan", "cosine"]),
        },
    ),
    Task(
        "Linear SGD, digits",
        lambda x: error(
            linear_model.SGDClassifier(
                penalty="elasticnet", max_iter=5, tol=None, random_state=0, **x
            ),
            *split("digits", 200),
        ),
        {
            "alpha": _log(1e-7, 1),
            "l1_ratio": Range(0, 1),
            "eta0": _log(1e-5, 10),
            "learning_rate": Choice(["constant", "invscaling", "optimal"]),
            "loss": Choice(["hinge", "log_loss", "modified_huber"]),
        },
    ),
    Task(
        "Fractional optimizer, digits",
        fractional,
        {
            "optimizer": Choice(["fsgd", "fadam", "frmsprop"]),
            "order": Range(0.1, 1.9),
            "rate": _log(1e-5, 10),
            "decay": _log(1e-6, 0.1),
        },
    ),
]
