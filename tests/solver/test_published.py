"""`adapt=False` against a plain PyTorch version of the equations."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fracax
from fracax import stepwise
from fracax.solver.methods.published import leapfrog
from fracax.solver.numerics.precision import enable_x64
from tests.solver.objectives import KEY, sphere
from tests.solver.published_reference import Reference, serial_leapfrog


def bumpy(x):
    return float(((x - 0.9) ** 2 + torch.sin(5 * x)).sum())


def tensor(array):
    return torch.tensor(np.array(array))


@pytest.mark.parametrize(
    "options",
    [{}, {"popsize": 7, "leapfrog_steps": 12, "step_size": 0.2}, {"popsize": 9, "hmc": False}],
    ids=["paper", "long steps", "EM-PSO"],
)
def test_step_by_step(x64, options):
    size, bound = options.get("popsize", 100), 1.0
    state = stepwise.init([-bound] * 4, bound, key=KEY, adapt=False, **options)
    points = stepwise.ask(state)
    assert len(points) == size + options.get("leapfrog_steps", 100) * options.get("hmc", True)
    reference = Reference(bumpy, tensor(points), size, options.get("step_size", 1e-3), bound)
    for _ in range(25):
        draws = state.search.seats["published"].state.draws
        state = stepwise.tell(state, points, reference.evaluate())
        points = stepwise.ask(state)
        np.testing.assert_allclose(points, reference.move(*map(tensor, draws)), rtol=0, atol=1e-10)
        np.testing.assert_allclose(stepwise.result(state).x, reference.best[1], rtol=0, atol=1e-10)
    assert reference.bounces
    assert set(reference.decisions) == ({True, False} if options.get("hmc", True) else set())


@given(
    turn=st.just(0.0) | st.floats(1e-12, 1.9),
    h=st.sampled_from([1e-3, 0.1, 30.0]),
    seed=st.integers(0, 1000),
)
def test_closed_form_equals_serial_leapfrog(turn, h, seed):
    q, p, centre = np.random.default_rng(seed).normal(size=(3, 3))
    stiffness = (turn / h) ** 2
    path, last = serial_leapfrog(q, p, lambda q: stiffness * (centre - q), h, 20)
    with enable_x64(True):
        ours, our_last = leapfrog.trajectory(
            *map(jnp.asarray, (q, p, centre - q, stiffness)), h, 20
        )
    np.testing.assert_allclose(np.asarray(ours).T, path, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(our_last, last, rtol=1e-8, atol=1e-8)


def test_unstable_step_stays_bounded():
    one = jnp.ones(1)
    path, last = leapfrog.trajectory(one, one, -one, jnp.float32(1e6), 1.0, 100)
    assert np.abs(path).max() < 10
    assert np.isfinite(last).all()


@pytest.mark.parametrize("hmc", [True, False])
def test_solves_a_small_problem(hmc):
    result = fracax.hmc_pso(sphere, [-5, -5], 5, key=KEY, args=(1.5,), adapt=False, hmc=hmc)
    np.testing.assert_allclose(result.x, 1.5, atol=1e-4)
