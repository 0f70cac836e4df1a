"""The shrinking population, and its part of the budget."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fracax import stepwise
from fracax.solver.methods.adaptive.population.participant import Population
from fracax.solver.numerics import random
from fracax.solver.problem.evaluation import Outputs, score
from tests.solver.objectives import KEY, rastrigin, rosenbrock


def turns(fun, max_evals):
    """For each batch, whether it was the population's."""

    def step(state, _):
        points, has_turn = stepwise.ask(state), state.search.seats["population"].has_turn
        values = jax.vmap(fun)(points)
        return stepwise.tell(state, points, values), has_turn

    state = stepwise.init([-4] * 10, 6, key=KEY, max_evals=max_evals)
    return np.array(jax.lax.scan(step, state, length=max_evals // 10)[1])


def test_it_stays_out_of_a_short_budget():
    assert not turns(rosenbrock, 20_000).any()


def test_it_gets_only_a_trial_where_others_do_better():
    has_turn = turns(rosenbrock, 100_000)
    assert 500 < has_turn[1000:2200].sum() == has_turn.sum()


@pytest.mark.parametrize("popsize", [10, 200])
def test_it_finds_a_funnel_by_itself(popsize):
    state = stepwise.init([-4] * 10, 6, key=KEY, max_evals=300_000, popsize=popsize)
    search = jax.tree.map(jnp.asarray, state.for_jax())
    population, context = Population(search.setup.method), search.context

    def step(carry, nfev):
        own, seed = carry
        now = context._replace(seed=seed, nfev=nfev)
        own, points = population.propose(own, now)
        evaluations = score(points, Outputs(jax.vmap(rastrigin, 1)(points)))
        own, _ = population.update(own, now, evaluations, jnp.int32(1))
        return (own, random.next_seed(seed)), evaluations.scored.value.min()

    start = population.init(context), context.seed
    _, values = jax.lax.scan(step, start, jnp.arange(90_000, 270_000, popsize))
    # Random search with as many points stays above 40.
    assert values.min() < 3
