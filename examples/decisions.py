"""Trains a network through SciPy's shortest-path solver, on the cost of the routes that it picks.

The network sees the weather and predicts how long each square of a map takes to cross. With one
layer it cannot get them all right, so it pays to be right where the route depends on it.
"""

import argparse
import itertools
from pathlib import Path

from common.losses import autodiff, squared_error
from common.report import save_figure

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import fracax
from models import mlp

SIDE, FEATURES, TRAIN, TEST = 6, 5, 1000, 500
SQUARES = np.arange(SIDE**2).reshape(SIDE, SIDE)
# Steps east and south, which all routes take equally many of.
FROM = np.concatenate([SQUARES[:, :-1].ravel(), SQUARES[:-1].ravel()])
TO = np.concatenate([SQUARES[:, 1:].ravel(), SQUARES[1:].ravel()])
ROADS = csr_array((np.ones(len(FROM)), (FROM, TO)), shape=(SIDE**2, SIDE**2))


def route(times: np.ndarray) -> list[int]:
    """The quickest from corner to corner."""
    ROADS.data[:] = times[ROADS.indices] - times.min() + 1  # Dijkstra needs positive lengths.
    before = dijkstra(ROADS, indices=0, return_predecessors=True)[1]
    squares = [SIDE**2 - 1]
    while squares[-1]:
        squares.append(before[squares[-1]])
    return squares


def travel_time(predicted: np.ndarray, true: np.ndarray) -> float:
    return true[route(predicted)].sum()


def days(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The weather, and the squares' times, which are a noisy polynomial of it."""
    weather, exposure = (
        rng.normal(size=(count, FEATURES)),
        rng.integers(2, size=(FEATURES, SIDE**2)),
    )
    times = ((weather @ exposure / np.sqrt(FEATURES) + 3) / 3.5) ** 6 + 0.01
    times *= rng.uniform(0.75, 1.25, times.shape)
    return weather.astype(np.float32), times.astype(np.float32)


def draw(times: np.ndarray, predictions: dict[str, np.ndarray], notes: dict[str, str]) -> Figure:
    figure, axes = plt.subplots(1, len(predictions), figsize=(9, 3.3), layout="constrained")
    for ax, (name, predicted) in zip(axes, predictions.items(), strict=True):
        image = ax.imshow(times.reshape(SIDE, SIDE), cmap="YlOrBr")
        rows, columns = np.divmod(route(predicted), SIDE)
        ax.plot(columns, rows, "o-", color="tab:blue", linewidth=3)
        ax.set(title=name, xticks=[], yticks=[])
        ax.set_xlabel(f"This day: {travel_time(predicted, times):.2f}\n{notes[name]}")
    figure.colorbar(image, ax=axes, label="True time to cross", shrink=0.8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    options = parser.parse_args()
    weather, times = days(TRAIN + TEST, np.random.default_rng(options.seed))
    losses = {
        "Squared error": autodiff(squared_error),
        "swarm_loss": fracax.swarm_loss(travel_time, host=True, max_evals=8),
    }
    true, predictions = times[TRAIN:], {}
    for name, loss in losses.items():
        optimizer = optax.adam(optax.cosine_decay_schedule(0.03, options.steps))
        train, key = (weather[:TRAIN], times[:TRAIN]), jax.random.key(options.seed)
        model = mlp.fit((FEATURES, SIDE**2), optimizer, loss, train, key, options.steps, 32)
        predictions[name] = np.asarray(model(jnp.asarray(weather[TRAIN:])))
    predictions["Hindsight"] = true
    paid = {
        name: np.array(list(itertools.starmap(travel_time, zip(predicted, true, strict=True))))
        for name, predicted in predictions.items()
    }
    regrets = {name: each.sum() / paid["Hindsight"].sum() - 1 for name, each in paid.items()}
    notes = {name: f"Regret on all days: {regret:.1%}" for name, regret in regrets.items()}
    for name in losses:
        print(f"{name}. {notes[name]}")
    # Of the days when the two networks disagree, the middle one by what ours saves.
    savings = paid["Squared error"] - paid["swarm_loss"]
    day = sorted(np.flatnonzero(savings), key=savings.__getitem__)[np.count_nonzero(savings) // 2]
    shown = {name: predicted[day] for name, predicted in predictions.items()}
    save_figure(options.output / "routes.png", draw(true[day], shown, notes))


if __name__ == "__main__":
    main()
