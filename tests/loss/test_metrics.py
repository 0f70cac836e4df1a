"""Metrics of a whole batch."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score

import fracax
from models import mlp
from tests.solver.objectives import KEY

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(12, 3)).astype(np.float32), np.arange(12) % 3


def f1(logits, labels):
    return 1 - 2 * jnp.sum((logits > 0) * labels) / (jnp.sum(logits > 0) + jnp.sum(labels) + 1e-9)


def recall(logits, labels):
    return -jnp.sum((logits.argmax(-1) == 1) & (labels == 1)) / jnp.sum(labels == 1)


def macro_f1(logits, labels):
    answers, truth = jax.nn.one_hot(logits.argmax(-1), 3), jax.nn.one_hot(labels, 3)
    return 1 - jnp.mean(2 * (answers * truth).sum(0) / (answers.sum(0) + truth.sum(0)))


def auc(scores, labels):
    return jnp.mean((scores[:, None] < scores[None]) * (labels[:, None] > labels[None]))


F1 = jax.jit(jax.value_and_grad(fracax.swarm_loss(f1, per_example=False)))


@given(
    st.lists(st.tuples(st.sampled_from([-9, -2, 2, 9]), st.booleans()), min_size=20, max_size=20)
)
def test_each_wrong_answer_is_pulled_by_what_it_costs(examples):
    logits, labels = np.float32([(2, True), *examples]).T
    value, gradient = F1(logits, labels, KEY)
    score = f1_score(labels, logits > 0)
    assert 1 - value == pytest.approx(score, abs=1e-6)
    is_right = (logits > 0) == labels
    mended = np.where(np.eye(21), labels, logits > 0)
    gains = 2 * (mended @ labels) / (mended.sum(axis=1) + labels.sum()) - score
    pulls = gradient * (1 - 2 * labels)
    np.testing.assert_allclose(pulls * gains.sum(), gains * pulls.sum(), atol=1e-6)
    np.testing.assert_array_equal(pulls > 0, ~is_right)


def test_auc_gets_the_gradient_of_a_hinge_on_pairs():
    def disorder(scores, labels):
        return auc(scores, labels) / (labels.mean() * (1 - labels.mean()))

    gradient = jax.jit(jax.grad(fracax.swarm_loss(disorder, per_example=False, max_evals=6)))
    for labels in np.float32(np.random.default_rng(1).random((40, 64)) < 0.2):
        scores = np.float32(RNG.normal(size=64) + 2 * labels)
        leads = scores[:, None] - scores
        pairs = np.outer(labels, 1 - labels) * np.digitize(-leads, [-0.5, 0.5])
        found, hinge = gradient(scores, labels, KEY), pairs.sum(axis=0) - pairs.sum(axis=1)
        np.testing.assert_allclose(found / abs(found).max(), hinge / abs(hinge).max(), atol=1e-3)


def test_scikit_learn_on_the_host_gives_what_jax_does():
    def reference(logits, labels):
        return 1 - f1_score(labels, logits.argmax(axis=1), average="macro")

    found, expected = (
        jax.value_and_grad(fracax.swarm_loss(metric, False, host, max_evals=8))(LOGITS, LABELS, KEY)
        for metric, host in [(reference, True), (macro_f1, False)]
    )
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-6)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
    assert np.all(found[1][np.arange(12), LABELS][LOGITS.argmax(axis=1) != LABELS] < 0)


def test_a_smooth_metric_gets_the_direction_of_autodiff():
    def root_mean_square(outputs, targets):
        return jnp.sqrt(jnp.mean((outputs - targets) ** 2))

    outputs, targets = RNG.normal(size=(2, 24, 2)).astype(np.float32)
    found = jax.grad(fracax.swarm_loss(root_mean_square, False))(outputs, targets, KEY)
    exact = jax.grad(root_mean_square)(outputs, targets)
    np.testing.assert_allclose(
        found / jnp.linalg.norm(found), exact / jnp.linalg.norm(exact), atol=0.01
    )


def test_trains_on_f1_from_scratch():
    images, digits = load_digits(return_X_y=True)
    images, labels = np.float32(images / 16), np.float32(digits[:, None] == 8)
    loss = fracax.swarm_loss(f1, per_example=False, max_evals=8)
    model = mlp.fit((64, 32, 1), optax.adam(0.01), loss, (images[::2], labels[::2]), KEY, 300, 64)
    assert f1_score(labels[1::2], model(images[1::2]) > 0) > 0.85


@pytest.mark.parametrize(
    ("metric", "outputs", "labels"),
    [
        (f1, LOGITS[:, 0], LABELS == 0),
        (f1, LOGITS[:, :1], np.float32(LABELS[:, None] == 0)),
        (recall, LOGITS, LABELS),
        (macro_f1, LOGITS, LABELS),
        (auc, LOGITS[:, 0], LABELS == 0),
    ],
)
def test_a_metric_is_not_misread_as_a_loss_of_one_example(metric, outputs, labels):
    with pytest.raises((IndexError, ValueError), match="per_example=False"):
        jax.jit(fracax.swarm_loss(metric)).lower(outputs, labels, KEY)


@pytest.mark.parametrize(
    ("loss_fn", "targets"),
    [
        (f1, LOGITS[::-1] > 0),
        (lambda y, t: jnp.mean(y.argmax(-1) != t), LABELS),
        (lambda y, t: -1 / jnp.sum(y >= y[t]), LABELS),
        (lambda y, t: jnp.sum(jnp.abs(y[0] - t)) / jnp.sum(t), LABELS + 1),
        (lambda y, t: jnp.sum((y > 0) & (np.arange(3) <= t)) / jnp.sum((y > 0) | (t >= 0)), LABELS),
    ],
    ids=["f1 of a row", "error", "reciprocal rank", "relative error", "precision of a row"],
)
def test_ratios_within_an_example_are_accepted(loss_fn, targets):
    value = fracax.swarm_loss(loss_fn, max_evals=4)(LOGITS, targets, KEY)
    assert value == pytest.approx(np.mean(list(map(loss_fn, LOGITS, targets))), rel=1e-5)
