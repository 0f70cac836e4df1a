"""Credit for each pixel and token."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import fracax
from tests.solver.objectives import KEY

RNG = np.random.default_rng(0)
MASKS = RNG.random((32, 200)) < 0.3
LOGITS = np.where(RNG.random(MASKS.shape) < 0.5, 3, -3).astype(np.float32)
SCORES, TOKENS = RNG.normal(size=(4, 5, 300)).astype(np.float32), RNG.integers(300, size=(4, 5))


def iou(logits, mask):
    return 1 - ((logits > 0) & mask).sum(axis=-1) / ((logits > 0) | mask).sum(axis=-1)


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def test_64_probes_find_what_mending_each_pixel_would_gain():
    gradient = jax.grad(fracax.swarm_loss(iou))(LOGITS, MASKS, KEY)
    signs = 2.0 * MASKS - 1
    mended = np.where(np.eye(200, dtype=bool)[:, None], signs, LOGITS)
    gains = (iou(LOGITS, MASKS) - iou(mended, MASKS)).T
    assert cosine(gradient, -signs * gains) > 0.97


def test_pixels_that_the_loss_ignores_get_no_pull_on_average():
    loss = fracax.swarm_loss(lambda logits, mask: iou(logits[:100], mask[:100]), max_evals=66)
    keys = jax.random.split(KEY, 300)
    mean = jax.lax.map(lambda key: jax.grad(loss)(LOGITS, MASKS, key), keys).mean(axis=0)
    used, ignored = np.split(mean * (1 - 2.0 * MASKS), 2, axis=1)
    assert abs(ignored.mean()) < 0.1 * used.mean()


def test_targets_that_only_look_like_labels_are_probed_all_round():
    """The integer picks a row of a table, and the output of that number is nothing special."""
    table = jnp.asarray(RNG.normal(size=(332, 200)))
    loss = fracax.swarm_loss(lambda y, row: jnp.floor(8 * y @ table[row]), radius=1, popsize=4096)
    for first in (0, 300):
        rows = first + np.arange(32)
        assert cosine(jax.grad(loss)(LOGITS, rows, KEY), table[rows]) > 0.9


def test_a_sharded_batch_with_padding():
    gradient = jax.jit(jax.grad(fracax.swarm_loss(iou, max_evals=66)))
    weights = np.float32(np.arange(32) < 30)
    alone = gradient(LOGITS, MASKS, KEY, weights)
    assert not alone[30:].any()
    mesh = jax.make_mesh((8,), ("batch",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    spoiled = np.where(weights[:, None] > 0, LOGITS, np.nan), MASKS, weights
    with jax.set_mesh(mesh), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        logits, masks, weights = jax.device_put(
            spoiled, NamedSharding(mesh, PartitionSpec("batch"))
        )
        sharded = gradient(logits, masks, KEY, weights)
    np.testing.assert_allclose(sharded, alone, atol=1e-7)


def wrong(logits, token):
    return logits.argmax() != token


def test_each_token_of_a_large_vocabulary_is_pulled_to_its_label():
    weights, labels = np.float32(RNG.random(TOKENS.shape) < 0.7), np.eye(300)[TOKENS]
    loss = fracax.swarm_loss(wrong, independent_axes=2)
    value, gradient = jax.value_and_grad(loss)(SCORES.swapaxes(1, 2), TOKENS[:, None], KEY, weights)
    assert value == pytest.approx(np.average(SCORES.argmax(axis=2) != TOKENS, weights=weights))
    perceptron = (np.eye(300)[SCORES.argmax(axis=2)] - labels) * weights[..., None]
    assert cosine(gradient.swapaxes(1, 2), perceptron) > 0.95


def test_two_axes_with_a_weight_for_each_example():
    targets, weights = SCORES[::-1], np.float32([1, 0, 2, 5])
    loss = fracax.swarm_loss(lambda y, t: abs(y - t), independent_axes=(1, 2), max_evals=4)
    expected = np.average(np.abs(SCORES - targets).mean(axis=(1, 2)), weights=weights)
    assert loss(SCORES, targets, KEY, weights) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"independent_axes": 3}, None, "has axis 3"),
        ({"independent_axes": 2}, None, r"`targets` has shape \(4, 5\)"),
        ({"independent_axes": 0}, None, "at least 1"),
        ({"independent_axes": (1, 1)}, None, "repeats"),
        ({"independent_axes": 1}, np.ones(5), r"shape \(4,\) or \(4, 5\)"),
        ({"independent_axes": 1, "per_example": False}, None, "Drop either"),
        ({"per_example": False}, np.ones(4), "no `weights`"),
        ({"per_example": False}, None, "scalar for the batch"),
        ({"per_example": False, "adapt": False}, None, "takes neither"),
        ({"max_evals": 3}, None, "at least 4"),
        ({"popsize": 2**20}, None, "1,500 outputs.*`independent_axes`.*`popsize` to 178956"),
    ],
)
def test_bad_input(options, weights, message):
    with pytest.raises(ValueError, match=message):
        fracax.swarm_loss(wrong, **options)(SCORES, TOKENS, KEY, weights)
