"""Tunes a method's rate on one seed, and measures its regret on others."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.decisions.methods import Labels, Method
from benchmarks.decisions.problems import FEATURES, Problem
from benchmarks.training import trainer

TRAIN, TEST, BATCH, STEPS = 1000, 5000, 32, 2000
TUNING_SEED, SEEDS = 50, range(5)
RATES = [10 ** (power / 2) for power in range(-8, 1)]
FIRST_RATES = RATES[3:6]


def linear(weights: jax.Array, features: jax.Array) -> jax.Array:
    return features @ weights[1:] + weights[0]


class Runs:
    """Of one method on one problem, which compile once."""

    def __init__(self, problem: Problem, method: Method):
        self.problem = problem
        self._train = trainer(method.loss, BATCH)
        self._label = jax.jit(functools.partial(Labels.of, method.trained_on))
        self._paid, self._least = (jax.jit(jax.vmap(f)) for f in (method.scored_by, problem.cost))

    def regret(self, degree: int, noise: float, steps: int, rate: float, seed: int) -> float:
        """On new examples, in percent of their optimal cost."""
        features, costs = self.problem.generate(TRAIN + TEST, degree, noise, seed)
        start_key, key = jax.random.split(jax.random.key(seed))
        # In proportion to the rate, so that the rate alone sets the scale of the predictions.
        start = rate * jax.random.normal(start_key, (FEATURES + 1, costs.shape[1]))
        examples = features[:TRAIN], self._label(costs[:TRAIN])
        model = self._train(jax.tree_util.Partial(linear, start), rate, steps, examples, key)
        true = jnp.asarray(costs[TRAIN:])
        paid, least = self._paid(model(features[TRAIN:]), true), self._least(true, true)
        return float(100 * jnp.sum(paid - least) / jnp.abs(least).sum())

    def tuned(self, degree: int, noise: float, steps: int = STEPS) -> np.ndarray:
        """For each seed. The grid of rates grows until the best is inside it."""
        run = functools.partial(self.regret, degree, noise, steps)
        tried: dict[float, float] = {}
        wanted = FIRST_RATES
        while untried := [rate for rate in wanted if rate not in tried]:
            tried |= {rate: run(rate, TUNING_SEED) for rate in untried}
            place = RATES.index(min(tried, key=tried.__getitem__))
            wanted = RATES[max(place - 1, 0) : place + 2]
        return np.array([run(RATES[place], seed) for seed in SEEDS])
