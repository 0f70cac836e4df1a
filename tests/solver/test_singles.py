"""Asking for any number of points, and telling them in any order."""

import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from fracax import Status, stepwise
from fracax.solver.methods.adaptive.surrogate import process
from tests.solver.objectives import KEY


def bowl(points):
    return np.sum((points - 1) ** 2, axis=1)


def new(**options):
    return stepwise.init([-5] * 3, 5, key=KEY, **{"max_evals": 300} | options)


@settings(max_examples=5)
@given(st.integers(0, 2**16))
def test_any_order_spends_the_budget_exactly_and_keeps_the_best(seed):
    rng, state, out, told = np.random.default_rng(seed), new(), np.zeros((0, 3)), []
    while not stepwise.done(state):
        points, state = stepwise.ask_for(state, rng.integers(6))
        out = rng.permutation(np.concatenate([out, points]))
        ended, out = np.split(out, [rng.integers(6)])
        state = stepwise.tell(state, ended, bowl(ended))
        told += ended.tolist()
    result = stepwise.result(state)
    assert result.nfev == len(told) == len(set(map(tuple, told))) == 300
    assert result.fun == bowl(np.array(told)).min() < 1e-3


def test_a_batch_can_be_told_in_parts():
    state = new()
    for _ in range(5):
        whole, points = state, stepwise.ask(state)
        for rows in (points[:2:-1], points[:3]):
            state = stepwise.tell(state, rows, bowl(rows))
    reference = new()
    for _ in range(5):
        reference = stepwise.tell(reference, stepwise.ask(reference), bowl(stepwise.ask(reference)))
    np.testing.assert_allclose(stepwise.ask(state), stepwise.ask(reference))
    np.testing.assert_array_equal(stepwise.ask(whole), points)  # Old states do not change.


def test_the_compiled_loop_goes_on_from_single_points():
    points, state = stepwise.ask_for(new(), 3)
    result = stepwise.result(
        stepwise.run(stepwise.tell(state, points[:1], [-1.0]), lambda x: x @ x)
    )
    assert (result.fun, result.nfev) == (-1, 1 + 296)
    np.testing.assert_allclose(result.x, points[0], rtol=1e-6)


def test_a_point_is_told_once():
    points, state = stepwise.ask_for(new(), 2)
    state = stepwise.tell(state, points[:1], [1.0])
    for wrong in (points[:1], points[1:] + 0.1):
        with pytest.raises(ValueError, match="not what `ask"):
            stepwise.tell(state, wrong, [1.0])
    with pytest.raises(ValueError, match="outside `jit`"):
        jax.jit(lambda state: stepwise.ask_for(state, 1))(state)


@pytest.mark.parametrize("count", [10, 90], ids=["model", "batches"])
def test_a_checkpoint_keeps_what_is_out(tmp_path, count):
    state = new()
    for _ in range(count):
        points, state = stepwise.ask_for(state, 1)
        state = stepwise.tell(state, points, bowl(points))
    out, state = stepwise.ask_for(state, 3)
    stepwise.save(tmp_path / "search", state)
    others = stepwise.load(tmp_path / "search", new()), pickle.loads(pickle.dumps(state))
    asked = [stepwise.ask_for(stepwise.tell(s, out, bowl(out)), 9)[0] for s in (state, *others)]
    np.testing.assert_array_equal(asked[1:], [asked[0]] * 2)


def test_pytrees_constraints_and_more_budget():
    def finish(state):
        while not stepwise.done(state):
            x, state = stepwise.ask_for(state, 3)
            state = stepwise.tell(state, x, x["a"] + bowl(x["b"]), constraints=1 - x["a"])
        return state

    state = finish(
        stepwise.init({"a": -5, "b": [-5, -5]}, 5, key=KEY, max_evals=50, num_constraints=1)
    )
    assert stepwise.result(state).status == Status.BUDGET_SPENT
    result = stepwise.result(finish(stepwise.extend(state, 600)))
    assert (result.nfev, result.violation) == (600, 0)
    assert result.fun == pytest.approx(1, abs=1e-3)


def test_the_process_is_that_of_scikit_learn(x64):
    rng = np.random.default_rng(0)
    points, new_points, heights = (
        rng.normal(size=(12, 2)),
        rng.normal(size=(5, 2)),
        rng.normal(size=12),
    )
    lengths, signal, noise = np.array([0.7, 2.0]), 1.5, 0.1
    kernel = signal * kernels.Matern(lengths, nu=2.5)

    def predict(count):
        model = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None)
        return model.fit(points[:count], heights[:count]).predict(new_points, return_std=True)

    fit, rows = process.Fit(np.log([*lengths, signal, noise]), None), np.arange(12)
    gaps = [(left.T[:, :, None] - points.T[:, None]) ** 2 for left in (points, new_points)]
    posterior = process.condition(fit, gaps[0], heights * (rows < 8), rows < 8, rows < 10)
    # Running points lower the deviation as known ones would, and leave the mean.
    np.testing.assert_allclose(
        posterior.predict(gaps[1]), [predict(8)[0], predict(10)[1]], atol=1e-5
    )
