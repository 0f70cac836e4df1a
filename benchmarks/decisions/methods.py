"""The ways of training a predictor of costs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from pyepo.func import jax as epo
from pyepo.model.mpax import optMpaxModel

import fracax
from benchmarks.decisions.problems import Cost, Problem

PROBES = 64
# The solvers ignore the scale of the costs, and Adam that of the gradient. So the peers' `sigma`
# and `lambd` act only through their ratio to the rate, and tuning the rate tunes them too.
SIGMA, LAMBDA = 0.1, 10


class Labels(NamedTuple):
    """With the optimum of each example, which is solved once before training."""

    costs: jax.Array
    decisions: jax.Array
    optima: jax.Array

    @classmethod
    def of(cls, cost: Cost, costs: jax.Array) -> "Labels":
        return cls(costs, decide(cost, costs), jax.vmap(cost)(costs, costs))


class Method(NamedTuple):
    loss: Callable[[jax.Array, Labels, jax.Array], jax.Array]
    trained_on: Cost
    scored_by: Cost


def decide(cost: Cost, predicted: jax.Array) -> jax.Array:
    """As zeros and ones: what a linear cost comes to if only one item costs anything."""
    return jax.vmap(jax.vmap(cost, (None, 0)), (0, None))(predicted, jnp.eye(predicted.shape[1]))


class Solver(optMpaxModel):
    """PyEPO calls this kind of model inside `jit`. Here it has our exact solver, and not MPAX's."""

    def __init__(self, cost: Cost):
        self.cost = cost

    def _getModel(self) -> tuple[None, list]:
        return None, []

    def batch_optimize(self, costs: jax.Array) -> tuple[jax.Array, jax.Array, None]:  # type: ignore[override]
        decisions = decide(self.cost, costs)
        return decisions, jnp.sum(decisions * costs, axis=1), None


def ours(cost: Cost, **options: Any) -> Method:
    def loss(predicted: jax.Array, labels: Labels, key: jax.Array) -> jax.Array:
        return regret(predicted, labels.costs, key)

    regret = fracax.swarm_loss(lambda y, true: cost(y, true) - cost(true, true), **options)
    return Method(loss, cost, cost)


def perturbed(cost: Cost, samples: int) -> Method:
    def one(predicted: jax.Array, true: jax.Array, key: jax.Array) -> jax.Array:
        smooth = optax.perturbations.make_perturbed_fun(
            lambda y: cost(y, true), samples, SIGMA, optax.perturbations.Normal()
        )
        return smooth(key, predicted)

    def loss(predicted: jax.Array, labels: Labels, key: jax.Array) -> jax.Array:
        return jax.vmap(one)(predicted, labels.costs, jax.random.split(key, len(predicted))).mean()

    return Method(loss, cost, cost)


def peers(problem: Problem) -> dict[str, Method]:
    cost = problem.cost
    linear, paid = problem.stand_in or (cost, cost)
    solver = Solver(linear)
    spo, young = epo.SPOPlus(solver), epo.perturbedFenchelYoung(solver, sigma=SIGMA)
    black_box = epo.blackboxOpt(solver, LAMBDA)
    along_costs = epo.perturbationGradient(solver, SIGMA)
    pyepo = {
        "SPO+": lambda y, labels, key: spo(y, *labels),
        "Fenchel-Young": lambda y, labels, key: young(y, labels.decisions, key),
        "Black-box": lambda y, labels, key: jnp.sum(black_box(y) * labels.costs, axis=1).mean(),
        "PG": lambda y, labels, key: along_costs(y, labels.costs),
    }
    return {
        "Two-stage": Method(lambda y, labels, key: jnp.mean((y - labels.costs) ** 2), cost, cost),
        **{name: Method(loss, linear, paid) for name, loss in pyepo.items()},
        "Optax": perturbed(cost, PROBES),
    }
