"""Random objectives."""

import jax
import numpy as np

import fracax
from fracax import Status
from tests.solver.objectives import KEY, both_modes, sphere


def noisy(x, key):
    return sphere(x, 1.0) + jax.random.normal(key)


def solve_many(runs=20, **options):
    def solve(key):
        return fracax.hmc_pso(
            noisy, [-5] * 3, 5, key=key, stochastic=True, max_evals=30_000, **options
        )

    return jax.vmap(solve)(jax.random.split(KEY, runs))


@both_modes
def test_luck_is_not_reported(adapt):
    """The lowest single value is about -4. The last round has some 800 draws."""
    result = solve_many(100, adapt=adapt)
    true = jax.vmap(lambda x: sphere(x, 1.0))(result.x)
    assert result.success.all()
    assert (result.nfev <= 30_000).all()
    assert np.median(true) < (0.02 if adapt else 0.15)
    assert np.abs(result.fun - true).max() < 0.15
    assert abs(np.mean(result.fun - true)) < 0.03


def test_a_lucky_draw_does_not_reach_the_target():
    assert (solve_many(target=-1.0).status == Status.BUDGET_SPENT).all()
    result = solve_many(target=1.0)
    assert (result.status == Status.TARGET_REACHED).all()
    assert (result.fun <= 1).all()
    assert np.median(result.nfev) < 3000


def test_stall():
    results = solve_many(stall_evals=1000)
    assert (results.status == Status.STALLED).all()
    assert (results.nfev > 1000).all()


def test_every_evaluation_has_its_own_key():
    keys = []

    def fun(x, key):
        jax.debug.callback(
            lambda words: keys.append(tuple(words.tolist())), jax.random.key_data(key)
        )
        return noisy(x, key)

    result = fracax.hmc_pso(fun, [-1, -1], 1, key=KEY, stochastic=True, max_evals=300)
    jax.effects_barrier()
    assert len(set(keys)) == result.nfev == 300
