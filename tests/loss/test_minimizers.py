"""Training through `swarm_loss` ends at the minimizer of the loss that it was given."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fracax

COUNT, STEPS = 511, 600
RNG = np.random.default_rng(0)
NORMAL, OTHER = RNG.normal(size=(2, COUNT, 1)).astype(np.float32)
SKEWED, LEVELS = np.exp(NORMAL), np.float32([0.01, 0.5, 0.99])
SPOILED = np.where(np.arange(COUNT)[:, None] < 3, np.float32([[1000]]), NORMAL)


def pinball(level):
    return lambda y, t: jnp.maximum(level * (t - y), (level - 1) * (t - y)).sum()


def quantile(values, level):
    return np.quantile(values, level, axis=0, method="inverted_cdf")


def autodiff(loss_fn):
    return lambda outputs, targets, key: jax.vmap(loss_fn)(outputs, targets).mean()


def train(loss, targets, scales, inputs=None, optimizer=optax.adam, batch_size=None):
    """The weights of a linear model, or a constant. `scales` are the sizes of its outputs."""
    inputs = jnp.ones((COUNT, 1)) if inputs is None else jnp.asarray(inputs)
    targets, scales = jax.tree.map(jnp.asarray, targets), np.float32(scales)[None]
    optimizer = optimizer(optax.cosine_decay_schedule(0.1, STEPS))

    def step(state, key):
        (weights, moments), (batch_key, loss_key) = state, jax.random.split(key)
        index = jax.random.randint(batch_key, (batch_size,), 0, COUNT) if batch_size else ...
        x, t = jax.tree.map(lambda leaf: leaf[index], (inputs, targets))
        gradient = jax.grad(lambda w: loss(x @ w * scales, t, loss_key))(weights)
        updates, moments = optimizer.update(gradient / scales, moments)
        return (weights + updates, moments), None

    start = jnp.zeros((inputs.shape[1], scales.size))
    keys = jax.random.split(jax.random.key(0), STEPS)
    return jax.lax.scan(step, (start, optimizer.init(start)), keys)[0][0] * scales


@pytest.mark.parametrize(
    ("level", "targets", "scales"),
    [
        (0.9, SPOILED, [1]),
        (0.1, SKEWED, [1]),
        (0.9, np.hstack([NORMAL, 100 * OTHER, 1e7 * OTHER]), [1, 100, 1e7]),
        (0.7, RNG.poisson(2, (COUNT, 1)), [1]),
    ],
    ids=["outliers", "skewed", "columns", "ties"],
)
def test_ends_at_the_quantile(level, targets, scales):
    found = train(fracax.swarm_loss(pinball(level)), targets, scales)[0]
    np.testing.assert_allclose(found, quantile(targets, level), rtol=0.01)


def test_several_quantiles_of_targets_in_a_dict():
    def loss_fn(output, target):
        each = pinball(LEVELS)
        return each(output[:3], target["small"]) + each(output[3:], target["large"])

    targets = {"small": 1e-4 * SKEWED[:, 0], "large": 100 * SKEWED[::-1, 0]}
    scales = np.outer([1e-4, 100], [0.1, 1, 10]).ravel()
    found, expected = (
        train(wrap(loss_fn), targets, scales) for wrap in (fracax.swarm_loss, autodiff)
    )
    np.testing.assert_allclose(found, expected, rtol=0.01)


@pytest.mark.parametrize(
    ("loss_fn", "optimizer"),
    [(pinball(0.99), optax.adam), (lambda y, t: optax.huber_loss(y, t).sum(), optax.sgd)],
    ids=["quantile", "huber"],
)
def test_small_batches_end_where_autodiff_does(loss_fn, optimizer):
    inputs, targets = np.hstack([OTHER, np.ones_like(OTHER)]), 2 * OTHER + SKEWED
    found, expected = (
        train(wrap(loss_fn), targets, [1], inputs, optimizer, batch_size=16)
        for wrap in (fracax.swarm_loss, autodiff)
    )
    np.testing.assert_allclose(found, expected, rtol=0.02)


def test_more_outputs_than_probes():
    outputs, targets = RNG.normal(size=(2, 8, 7)).astype(np.float32)
    gradient = jax.grad(fracax.swarm_loss(pinball(0.5), popsize=6))
    keys = jax.random.split(jax.random.key(0), 2000)
    mean = jax.jit(lambda: jax.lax.map(lambda key: gradient(outputs, targets, key), keys))().mean(0)
    np.testing.assert_allclose(mean / np.abs(mean).mean(), np.sign(outputs - targets), atol=0.15)


def test_a_jump_in_a_sloped_loss_counts():
    loss = fracax.swarm_loss(lambda y, t: (jnp.abs(y - t) + 3 * (y < t)).sum())
    assert 0.9 < train(loss, NORMAL, [1]).item() < 1.3  # The slope alone leads to the median, 0.


def test_outliers_and_large_columns_do_not_widen_the_smoothing():
    def stepped(output, target):
        return (jnp.where(output < target, 9, 1) * jnp.ceil(4 * jnp.abs(output - target))).sum()

    found = train(fracax.swarm_loss(stepped), np.hstack([SPOILED, 100 * OTHER]), [1, 100])
    np.testing.assert_allclose(found[0], [1.3, 130], rtol=0.35)


@pytest.mark.parametrize("one_hot", [False, True], ids=["labels", "one-hot"])
def test_every_wrong_example_is_pulled_at_any_scale_of_logits(one_hot):
    logits, labels = RNG.normal(size=(COUNT, 10)).astype(np.float32), RNG.integers(10, size=COUNT)
    loss = fracax.swarm_loss(lambda y, t: y.argmax() != (t.argmax() if one_hot else t))
    targets, gradient = np.eye(10)[labels] if one_hot else labels, jax.jit(jax.grad(loss))
    for scale in (0.01, 1, 10, 100, 1000):
        pulls = gradient(scale * logits, targets, jax.random.key(0))[np.arange(COUNT), labels]
        assert np.all(pulls[logits.argmax(axis=1) != labels] < 0)
