"""Losses outside JAX, and the limit on their calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fracax
from fracax.loss.host import HostLoss
from tests.solver.objectives import KEY

RNG = np.random.default_rng(0)
PREDICTED, TRUE = RNG.normal(size=(2, 8, 3, 3)).astype(np.float32)
ORDERS = np.array([[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]])


def assignment(predicted, true):
    assert type(predicted) is type(true) is np.ndarray
    cost = true[linear_sum_assignment(predicted)].sum()
    predicted[:] = true[:] = np.nan  # As a solver that works in place might.
    return cost


def by_enumeration(predicted, true):
    return true[np.arange(3), ORDERS].sum(1)[predicted[np.arange(3), ORDERS].sum(1).argmin()]


def test_scipy_gives_what_jax_does_and_never_sees_padding():
    weights = np.float32([1, 0, 2, 1, 1, 1, 0, 1])
    padded = np.where(weights[:, None, None] > 0, PREDICTED, np.nan)
    found, expected = (
        jax.jit(jax.value_and_grad(loss))(padded, TRUE, KEY, weights)
        for loss in (fracax.swarm_loss(assignment, host=True), fracax.swarm_loss(by_enumeration))
    )
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
    assert np.abs(found[1]).max() > 0.01


@pytest.mark.parametrize(("max_evals", "popsize"), [(8, None), (15, 4)])
def test_max_evals_holds_and_a_round_crosses_at_once(max_evals, popsize, monkeypatch):
    calls, crossings, cross = [], [], HostLoss.__call__
    monkeypatch.setattr(HostLoss, "__call__", lambda *args: crossings.append(1) or cross(*args))

    def flat(output, example):
        calls.append(int(example))
        return 0

    loss = fracax.swarm_loss(flat, host=True, max_evals=max_evals, popsize=popsize)
    jax.grad(loss)(PREDICTED, np.arange(8), KEY).block_until_ready()
    rounds, probes = (3, 4) if popsize else (1, 6)
    np.testing.assert_array_equal(np.bincount(calls), [1 + rounds * probes] * 8)
    assert len(crossings) == 1 + rounds


def test_changed_data_is_seen_and_compiles_nothing(compilations):
    offset = [0.0]
    loss = fracax.swarm_loss(lambda y, t: y["a"] + t[1] + offset[0], host=True, max_evals=4)
    for offset[0] in (1.0, 2.0):
        compilations.clear()
        value = loss({"a": np.ones(3, np.float32)}, (np.zeros(3), np.ones(3)), KEY)
        assert float(value) == pytest.approx(2 + offset[0])
    assert not compilations


def infeasible(output, target):
    raise RuntimeError("The model is infeasible.")


def numpy_f1(logits, labels):
    return 1 - 2 * np.sum((logits > 0) * labels) / (np.sum(logits > 0) + np.sum(labels) + 1e-9)


@pytest.mark.parametrize(
    ("loss_fn", "message"),
    [
        (infeasible, "RuntimeError: The model is infeasible"),
        (lambda y, t: None, "must return a number"),
        (lambda y, t: [y, y], "scalar for one example"),
        (lambda y, t: y[:, None], "per_example=False"),
        (numpy_f1, "per_example=False"),
    ],
)
def test_an_exception_reaches_the_user(loss_fn, message):
    step = jax.jit(jax.value_and_grad(fracax.swarm_loss(loss_fn, host=True, max_evals=4)))
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(step(jnp.array([1.0, -1, -1]), jnp.array([1, 0, 0]), KEY))


@pytest.mark.parametrize(
    "loss_fn",
    [
        lambda y, t: np.sum((y > 0) != t),
        lambda y, t: np.sum(t * (y < 0)),
        lambda y, t: np.linalg.norm(y - t),
        lambda y, t: 1.0 if t and y < 0 else 0.0,
    ],
)
def test_a_loss_of_one_label_is_not_taken_for_a_metric(loss_fn):
    outputs, labels = np.float32([1, -1, -1, 2]), np.array([1, 0, 1, 0])
    value = fracax.swarm_loss(loss_fn, host=True, max_evals=4)(outputs, labels, KEY)
    assert value == pytest.approx(np.mean(list(map(loss_fn, outputs, labels))))
