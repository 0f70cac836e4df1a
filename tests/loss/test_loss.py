from common.losses import autodiff, cross_entropy, squared_error, zero_one

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from sklearn.datasets import load_diabetes, load_digits

import fracax
from fracax.loss import batch
from fracax.solver.numerics import random
from models import mlp
from tests.solver import published_reference
from tests.solver.objectives import KEY

both_modes = pytest.mark.parametrize("adapt", [True, False], ids=["default", "paper"])
RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(16, 5)).astype(np.float32), RNG.integers(5, size=16)
BLACK_BOX = {adapt: fracax.swarm_loss(cross_entropy, adapt=adapt) for adapt in (True, False)}
GRADIENT = {adapt: jax.jit(jax.value_and_grad(loss)) for adapt, loss in BLACK_BOX.items()}


def slope(loss_fn, outputs, targets, **options):
    return jax.jit(jax.grad(fracax.swarm_loss(loss_fn, **options)))(outputs, targets, KEY)


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@both_modes
@given(weights=st.lists(st.sampled_from([0, 0.5, 1, 7]), min_size=16, max_size=16).filter(any))
def test_value_is_the_weighted_mean_and_padding_has_no_effect(adapt, weights):
    weights = np.float32(weights)
    each = torch.nn.functional.cross_entropy(
        torch.tensor(LOGITS), torch.tensor(LABELS), reduction="none"
    )
    value, gradient = GRADIENT[adapt](LOGITS, LABELS, KEY, weights)
    np.testing.assert_allclose(value, np.average(each, weights=weights), rtol=1e-5)
    np.testing.assert_array_equal(np.any(gradient != 0, axis=1), weights > 0)
    spoiled = np.where(weights[:, None] > 0, LOGITS, np.nan), np.where(weights > 0, LABELS, -100)
    np.testing.assert_array_equal(GRADIENT[adapt](*spoiled, KEY, weights)[1], gradient)


def test_weights_scale_the_rows():
    weights = np.arange(1, 17, dtype=np.float32)
    plain, weighted = (
        GRADIENT[True](LOGITS, LABELS, KEY, w)[1] for w in (0 * weights + 1, weights)
    )
    np.testing.assert_allclose(weighted, plain * weights[:, None] / weights.mean(), rtol=1e-4)
    value, gradient = GRADIENT[True](LOGITS, LABELS, KEY, 0 * weights)
    assert value == 0
    assert not gradient.any()
    assert np.isnan(GRADIENT[True](LOGITS, LABELS, KEY, -weights)[0])


def test_agrees_with_autodiff_on_a_smooth_loss():
    exact = jax.grad(autodiff(cross_entropy))(LOGITS, LABELS, KEY)
    assert cosine(GRADIENT[True](LOGITS, LABELS, KEY)[1], exact) > 0.85
    assert cosine(slope(cross_entropy, LOGITS, LABELS, popsize=4096, radius=0.01), exact) > 0.99


def test_scale_and_offset_of_the_loss_do_not_matter():
    @jax.jit
    def gradient(scale, offset):
        return slope(lambda y, t: scale * (cross_entropy(y, t) + offset), LOGITS, LABELS)

    for scale, offset in [(1e-20, 0.0), (1e30, 0.0), (1.0, -100.0)]:
        np.testing.assert_allclose(gradient(scale, offset), gradient(1.0, 0.0), atol=1e-5)


def test_scale_of_regression_targets_does_not_matter():
    gradient = jax.jit(lambda s: slope(squared_error, s * LOGITS, s * LOGITS[::-1]))
    for scale in (1e-6, 1e6):
        np.testing.assert_allclose(gradient(scale), gradient(1.0), atol=1e-5)


def test_probes_outside_the_domain():
    def poisson(rate, count):
        return rate - count * jnp.log(rate)

    gradient = slope(poisson, jnp.array([0.3, -0.2, jnp.nan, 6]), jnp.full(4, 2), radius=0.5)
    np.testing.assert_array_equal(jnp.sign(gradient), [-1, -1, 0, 1])


def test_probes_shrink_to_fit_a_narrow_domain():
    def on_probabilities(chances, label):
        return -jnp.log(jnp.where(jnp.arange(5) == label, chances, 1 - chances)).sum()

    chances = jax.nn.softmax(LOGITS)
    exact = jax.grad(autodiff(on_probabilities))(chances, LABELS, KEY)
    assert cosine(slope(on_probabilities, chances, LABELS), exact) > 0.8


def test_probes_that_fail_at_random():
    def flaky(logits, label):
        is_output = jnp.isin(logits[0], LOGITS)
        fails = ~is_output & (jnp.sin(1e9 * logits.sum()) > 0.5)
        return jnp.where(fails, jnp.nan, cross_entropy(logits, label))

    exact = jax.grad(autodiff(cross_entropy))(LOGITS, LABELS, KEY)
    assert cosine(slope(flaky, LOGITS, LABELS), exact) > 0.6


def test_reaches_across_a_wide_plateau():
    def coarse(output, target):
        return jnp.abs(jnp.round(output / 1000) - target)

    gradient = slope(coarse, jnp.zeros(3), jnp.array([1, 0, -1]))
    np.testing.assert_array_equal(jnp.sign(gradient), [-1, 0, 1])
    assert not slope(lambda output, target: 3.0, LOGITS, None).any()


def test_a_class_far_behind_is_still_pulled_up():
    logits, labels = (
        jnp.array([[0.1, 0.0, -3.0], [0.1, 0.0, -3.0], [5.0, 0.0, 0.0]]),
        jnp.array([1, 2, 0]),
    )
    gradient = slope(zero_one, logits, labels)
    assert gradient[0, 1] < 0
    assert gradient[1, 2] < 0
    assert not gradient[2].any()


def test_loss_is_only_evaluated():
    def opaque(logits, label):
        def margin(logits, label):
            return logits.sum(axis=-1) * (label == 0)

        shape = jax.ShapeDtypeStruct((), logits.dtype)
        return jax.pure_callback(margin, shape, logits, label, vmap_method="broadcast_all")

    np.testing.assert_array_equal(slope(opaque, LOGITS, LABELS).sum(axis=1) > 0, LABELS == 0)


def test_pytrees_and_chunks(monkeypatch):
    outputs = {"class": LOGITS, "size": LOGITS[:, 0]}

    def both(output, target):
        return cross_entropy(output["class"], target[0]) + (output["size"] - target[1]) ** 2

    targets = (LABELS, LOGITS[:, 1])
    whole, exact = slope(both, outputs, targets), jax.grad(autodiff(both))(outputs, targets, KEY)
    monkeypatch.setattr(batch, "_CHUNK_NUMBERS", 1000)
    jax.clear_caches()
    for name, chunked in slope(both, outputs, targets).items():
        np.testing.assert_allclose(chunked, whole[name], atol=1e-6)
        assert cosine(chunked, exact[name]) > 0.5


@both_modes
def test_vmap_and_bfloat16(adapt):
    keys, narrow = jax.random.split(KEY), jnp.bfloat16([LOGITS, -LOGITS])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        values, gradients = jax.vmap(GRADIENT[adapt], (0, None, 0))(narrow, LABELS, keys)
    assert (values.dtype, gradients.dtype) == (jnp.float32, jnp.bfloat16)
    value, gradient = GRADIENT[adapt](np.float32(narrow[1]), LABELS, keys[1])
    np.testing.assert_allclose(values[1], value, rtol=1e-6)
    np.testing.assert_allclose(np.float32(gradients[1]), gradient, rtol=1e-2, atol=1e-5)


@both_modes
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_batch(adapt, axis_type):
    mesh = jax.make_mesh((8,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    sharding = NamedSharding(mesh, PartitionSpec("batch"))
    with jax.set_mesh(mesh):
        logits, labels = jax.device_put((LOGITS, LABELS), sharding)
        value, gradient = jax.value_and_grad(BLACK_BOX[adapt])(logits, labels, KEY)
    assert gradient.sharding.is_equivalent_to(sharding, 2)
    alone = GRADIENT[adapt](LOGITS, LABELS, KEY)
    np.testing.assert_allclose(value, alone[0], rtol=1e-6)
    np.testing.assert_allclose(gradient, alone[1], atol=1e-4)


@both_modes
def test_under_shard_map(adapt):
    def gradient(logits, labels):
        return GRADIENT[adapt](logits, labels, KEY)[1]

    mesh, rows = (
        jax.make_mesh((2,), ("batch",), (AxisType.Auto,), devices=jax.devices("cpu")),
        PartitionSpec("batch"),
    )
    both = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=rows, out_specs=rows))(
        LOGITS, LABELS
    )
    np.testing.assert_allclose(both[8:], gradient(LOGITS[8:], LABELS[8:]), atol=1e-4)


@both_modes
def test_lowers_for_accelerators(adapt):
    exported = jax.export.export(GRADIENT[adapt], platforms=["cuda", "tpu"])(LOGITS, LABELS, KEY)
    assert "f64" not in exported.mlir_module()
    assert "callback" not in exported.mlir_module()


def test_paper_gradient_equals_pytorch(x64):
    """The same random numbers go through a loop over particles, then the paper's formula."""
    outputs, labels = torch.tensor(LOGITS).double(), torch.tensor(LABELS)
    seed, size = random.seed_from_key(KEY), LOGITS.size

    def draw(kind, seed, name, *shape):
        return torch.tensor(np.array(getattr(random, kind)(seed, name, shape, float)))

    start = torch.full_like(outputs, -4).scatter(1, labels[:, None], 1).ravel()
    points = start + draw("normal", seed, "about the labels", size, 11).T
    flight = (
        1e-3
        * torch.arange(1, 101.0).double()[:, None]
        * draw("normal", seed, "first momentum", size)
    )
    swarm = published_reference.Reference(
        lambda x: float(torch.nn.functional.cross_entropy(x.view_as(outputs), labels)),
        torch.cat([points[:10], points[10] + flight]),
        size=10,
        h=1e-3,
        bound=1e9,
    )
    for _ in range(5):
        swarm.evaluate()
        pulls = draw("uniform", seed, "pulls", 20)
        swarm.move(pulls, draw("uniform", seed, "hmc", 3), draw("normal", seed, "momentum", size))
        seed = random.next_seed(seed)
    c1r1, c2r2 = 0.9 * pulls[:10].mean(), 0.8 * pulls[10:].mean()
    expected = -(c1r1 + c2r2) * (swarm.best[1].view_as(outputs) - outputs) / 0.4
    actual = GRADIENT[False](outputs.numpy(), LABELS, KEY)[1]
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(("loss_fn", "adapt"), [(zero_one, True), (cross_entropy, False)])
def test_trains_a_flax_classifier_with_a_fractional_optimizer(loss_fn, adapt):
    images, labels = load_digits(return_X_y=True)
    images, loss = np.float32(images / 16), fracax.swarm_loss(loss_fn, adapt=adapt)
    model = mlp.Mlp(64, 64, 10, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, fracax.fadam(1e-2, nu=1.35), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, y, key):
        optimizer.update(model, nnx.grad(lambda model: loss(model(x), y, key))(model))

    for number, index in enumerate(np.random.default_rng(0).integers(1400, size=(300, 64))):
        step(model, optimizer, images[index], labels[index], jax.random.key(number))
    assert np.mean(model(images[1400:]).argmax(axis=1) == labels[1400:]) > 0.87


def test_beats_squared_error_on_a_stepped_loss_in_raw_units():
    inputs, targets = load_diabetes(return_X_y=True)
    inputs, targets = np.float32(20 * inputs), np.float32(targets[:, None])

    def stepped(output, target):
        return jnp.where(output < target, 9, 1) * jnp.ceil(jnp.abs(output - target) / 25)

    def held_out(loss):
        model = mlp.fit((10, 1), optax.adam(0.5), loss, (inputs[:350], targets[:350]), KEY, 1500)
        return stepped(model(inputs[350:]), targets[350:]).mean()

    assert held_out(fracax.swarm_loss(stepped)) < 0.6 * held_out(autodiff(squared_error))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss_fn": 3}, "must be a function"),
        ({"loss_fn": lambda y, t: y}, "scalar for one example"),
        ({"loss_fn": lambda y, t: 1.0 if y[0] > 0 else 0.0}, "cannot trace"),
        ({"popsize": 7}, "even"),
        ({"popsize": 2**26}, "past the limit"),
        ({"radius": 0}, "positive"),
        ({"outputs": LABELS}, "must be floats"),
        ({"outputs": LOGITS[:0]}, "empty"),
        ({"targets": LABELS[:3]}, "16 examples"),
        ({"targets": np.float32(LABELS), "adapt": False}, "integer labels"),
        ({"weights": np.ones(5)}, "class_weights"),
        ({"weights": -np.ones(16)}, "not negative"),
        ({"key": 0}, "one JAX key"),
    ],
)
def test_bad_input(changes, message):
    call = {"outputs": LOGITS, "targets": LABELS, "key": KEY, "weights": None}
    options = {"loss_fn": zero_one} | {k: v for k, v in changes.items() if k not in call}
    with pytest.raises((TypeError, ValueError), match=message):
        fracax.swarm_loss(**options)(**{name: changes.get(name, call[name]) for name in call})


def test_lists_and_old_keys():
    loss = fracax.swarm_loss(zero_one)
    assert loss([[1.0, 0.0], [1.0, 0.0]], [0, 1], jax.random.PRNGKey(0), [1, 3]) == 0.75
