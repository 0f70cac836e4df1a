"""Statuses, counts and what a result shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from fracax import Status, stepwise
from tests.solver.objectives import KEY, both_modes, rastrigin, sphere


def solve(fun=sphere, key=KEY, **options):
    return fracax.hmc_pso(fun, [-1, -1], 2, key=key, **options)


@both_modes
def test_each_reason_has_its_status_and_message(adapt):
    reached = solve(target=1e-4, adapt=adapt)
    missed = solve(target=-1, adapt=adapt)
    stalled = solve(target=-1, stall_evals=1000, args=(5.0,), adapt=adapt)
    assert (reached.status, reached.success) == (Status.TARGET_REACHED, True)
    assert (missed.status, missed.success) == (Status.BUDGET_SPENT, False)
    assert (stalled.status, stalled.success) == (Status.STALLED, False)
    assert reached.fun <= 1e-4
    assert max(reached.nfev, stalled.nfev) < missed.nfev
    assert len({reached.message, missed.message, stalled.message}) == 3


@both_modes
def test_a_stall_comes_stall_evals_after_the_last_improvement(adapt):
    state, values = stepwise.init([-1, -1], 2, key=KEY, stall_evals=1000, adapt=adapt), []
    while not stepwise.done(state):
        points = stepwise.ask(state)
        values.append(np.sum(np.round(points - 0.3, 2) ** 2, axis=1))
        state = stepwise.tell(state, points, values[-1])
    last_improvement = np.min(values, axis=1).argmin()
    assert stepwise.result(state).status == Status.STALLED
    assert last_improvement > 0
    assert 1000 <= np.size(values[last_improvement + 1 :]) < 1000 + len(points)


@pytest.mark.parametrize(
    "options", [{}, {"adapt": False}, {"gradient": True}, {"chunk_size": 4}], ids=str
)
def test_nfev_counts_every_call(options):
    calls = []

    def counted(x):
        jax.debug.callback(lambda x: calls.append(x), x)
        return rastrigin(x)

    result = solve(counted, max_evals=450, **options)
    jax.effects_barrier()
    assert result.nfev == len(calls)
    assert (result.njev > 0) == ("gradient" in options)


def test_result_prints_well():
    text = repr(solve(target=1e-4))
    assert text.splitlines()[0].strip() == "message: The target was reached."
    assert "Array" not in text
    assert (
        len(repr(jax.vmap(lambda key: solve(key=key, max_evals=60))(jax.random.split(KEY, 500))))
        < 900
    )


@both_modes
def test_history(adapt):
    plain, result = solve(rastrigin, adapt=adapt), solve(rastrigin, adapt=adapt, history=20)
    past = result.history
    assert plain.history is None
    np.testing.assert_array_equal(plain.x, result.x)
    assert past.points.shape == (*past.on_orbit.shape, 2)
    assert past.nfev.shape == (20,)
    assert (np.diff(past.nfev) > 0).all()
    assert (past.nfev[-1], past.fun[-1]) == (result.nfev, result.fun)
    np.testing.assert_allclose(past.fun, jax.vmap(rastrigin)(past.x), rtol=1e-5, atol=1e-30)
    assert (past.fun <= 1.00001 * jax.vmap(jax.vmap(rastrigin))(past.points).min(axis=1)).all()
    assert 0 < past.on_orbit.mean() < 1


@pytest.mark.parametrize("gradient", [False, True])
def test_history_ends_where_each_problem_stopped(gradient):
    result = jax.vmap(lambda target: solve(target=target, history=50, gradient=gradient))(
        jnp.array([1e-2, 1e-9])
    )
    np.testing.assert_array_equal(result.history.nfev.max(axis=1), result.nfev + result.njev)
    np.testing.assert_array_equal(np.nanmin(result.history.fun, axis=1), result.fun)


@pytest.mark.parametrize("gradient", [False, True])
def test_progress_bar(capsys, gradient):
    options = {"progress": True, "max_evals": 6000, "gradient": gradient}
    for _ in range(2):
        jax.vmap(lambda key: solve(key=key, **options))(jax.random.split(KEY))
        jax.effects_barrier()
        shown = capsys.readouterr().err
        assert "100%" in shown
        assert "best=" in shown
        assert shown.count("\n") == 1
