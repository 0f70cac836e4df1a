"""Four decisions with exact solvers, on PyEPO's generators. Values are negated, so all minimize."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pyepo.data import knapsack as knapsack_data
from pyepo.data import shortestpath as path_data

FEATURES, SIDE, ITEMS, CAPACITY, CHOSEN = 5, 5, 16, 20, 5
WEIGHTS = np.round(knapsack_data.genData(1, FEATURES, ITEMS)[0][0]).astype(int)
# The true cost of the decision that is best under the predicted costs.
Cost = Callable[[jax.Array, jax.Array], jax.Array]
Examples = tuple[np.ndarray, np.ndarray]


def path(
    predicted: jax.Array, true: jax.Array, plan: Callable = jnp.add, pay: Callable = jnp.add
) -> jax.Array:
    """Across a grid, by steps east and south. `plan` and `pay` join the costs along the way."""
    edges = iter(zip(predicted, true, strict=True))
    best: dict[tuple[int, int], tuple[jax.Array, jax.Array]] = {}
    for row, column in list(np.ndindex(SIDE, SIDE))[1:]:
        ways = []
        for source in [(row - 1, column), (row, column - 1)]:
            if min(source) >= 0:
                edge, so_far = next(edges), best.get(source)
                ways.append((plan(so_far[0], edge[0]), pay(so_far[1], edge[1])) if so_far else edge)
        best[row, column] = functools.reduce(_cheaper, ways)
    return best[SIDE - 1, SIDE - 1][1]


def knapsack(predicted: jax.Array, true: jax.Array) -> jax.Array:
    items = list(zip(WEIGHTS, predicted, true, strict=True))

    @functools.cache
    def best(count: int, room: int) -> tuple:
        """With the first `count` items."""
        if count == 0:
            return 0.0, 0.0
        (weight, *costs), without = items[count - 1], best(count - 1, room)
        if weight > room:
            return without
        return _cheaper(without, tuple(map(jnp.add, best(count - 1, room - weight), costs)))

    return best(ITEMS, CAPACITY)[1]


def top_k(predicted: jax.Array, true: jax.Array) -> jax.Array:
    earlier = np.tri(len(predicted), k=-1, dtype=bool)
    ahead = jnp.where(earlier, predicted <= predicted[:, None], predicted < predicted[:, None])
    return jnp.where(ahead.sum(axis=1) < CHOSEN, true, 0).sum()


def _cheaper(first: tuple, second: tuple) -> tuple:
    """Of two pairs of a planned and a paid cost, the one with the lower plan."""
    return tuple(jnp.where(second[0] < first[0], b, a) for a, b in zip(first, second, strict=True))


def edge_costs(count: int, degree: int, noise: float, seed: int) -> Examples:
    return path_data.genData(count, FEATURES, (SIDE, SIDE), degree, noise, seed)


def item_costs(count: int, degree: int, noise: float, seed: int) -> Examples:
    _, features, values = knapsack_data.genData(count, FEATURES, ITEMS, 1, degree, noise, seed)
    return features, -values


class Problem(NamedTuple):
    generate: Callable[[int, int, float, int], Examples]
    cost: Cost
    # For a nonlinear cost, what the peers that need a linear one train on, and what they then pay.
    stand_in: tuple[Cost, Cost] | None = None


PROBLEMS = {
    "Shortest path": Problem(edge_costs, path),
    "Knapsack": Problem(item_costs, knapsack),
    "Top-k": Problem(item_costs, top_k),
    "Bottleneck path": Problem(
        edge_costs,
        functools.partial(path, plan=jnp.maximum, pay=jnp.maximum),
        (path, functools.partial(path, pay=jnp.maximum)),
    ),
}
