"""Every optimizer against `torch.optim`, run live."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from pytorch_optimizer import Adan
from sklearn.datasets import load_digits
from torch.optim import SGD, Adadelta, Adam, AdamW, RMSprop

import fracax
from fracax.fractional import power
from tests.fractional.torch_reference import Fractional

STEPS = 50
ORDERS = [0.3, 0.65, 1, 1.35, 1.7, 1.9]
BASES = ["gradient", "rms", "parameter", "step"]
VARIANTS = {
    "fsgd": (fracax.fsgd, SGD),
    "fsgdm": (functools.partial(fracax.fsgd, momentum=0.9), functools.partial(SGD, momentum=0.9)),
    "fadam": (fracax.fadam, Adam),
    "fadamw": (fracax.fadamw, AdamW),
    "fadan": (fracax.fadan, Adan),
    "frmsprop": (fracax.frmsprop, RMSprop),
    "fadadelta": (fracax.fadadelta, Adadelta),
}
# The variant, our options, and PyTorch's where their names differ.
OPTIONS = [
    ("fsgd", {"weight_decay": 0.1}, None),
    ("fsgd", {"dampening": 0.3}, None),
    ("fsgdm", {"nesterov": True, "weight_decay": 0.1}, None),
    ("fsgdm", {"dampening": 0.3, "weight_decay": 0.1}, None),
    ("fadam", {"b1": 0.7, "b2": 0.9, "eps": 1e-3}, {"betas": (0.7, 0.9), "eps": 1e-3}),
    ("fadam", {"weight_decay": 0.1}, None),
    ("fadam", {"amsgrad": True, "eps": 1e-2}, None),
    ("fadam", {"amsgrad": True, "b2": 0.5}, {"amsgrad": True, "betas": (0.9, 0.5)}),
    ("fadamw", {"amsgrad": True, "weight_decay": 0.3}, None),
    ("fadan", {"b1": 0.9, "b2": 0.8, "b3": 0.7}, {"betas": (0.9, 0.8, 0.7)}),
    ("fadan", {"weight_decay": 0.3, "eps": 1e-3}, None),
    (
        "fadan",
        {"weight_decay": 0.3, "no_prox": True},
        {"weight_decay": 0.3, "weight_decouple": True},
    ),
    ("frmsprop", {"decay": 0.8, "eps": 1e-3}, {"alpha": 0.8, "eps": 1e-3}),
    ("frmsprop", {"centered": True}, None),
    ("frmsprop", {"centered": True, "momentum": 0.9, "weight_decay": 0.1}, None),
    ("fadadelta", {"rho": 0.7, "eps": 1e-3, "weight_decay": 0.1}, None),
]


@pytest.fixture(autouse=True)
def _both_forms_of_the_power(monkeypatch):
    """The kernel counts as a large array, and the bias as a small one."""
    monkeypatch.setattr(power, "_LARGEST_SMALL_ARRAY", 10)


def problem(dtype):
    """Starting weights, and gradients over four decades with some exact zeros.

    Both sides get the same gradients, since feedback through a loss amplifies rounding.
    """
    rng = np.random.default_rng(0)
    weights, gradients = {}, {}
    for name, shape in {"kernel": (4, 5), "bias": (5,)}.items():
        weights[name] = rng.normal(size=shape).astype(dtype)
        noise = rng.normal(1, 0.3, (STEPS, *shape)) * (rng.random((STEPS, *shape)) > 0.05)
        gradients[name] = (noise * rng.normal(size=shape) * 10 ** rng.uniform(-3, 1, shape)).astype(
            dtype
        )
    return weights, gradients


def run_jax(optimizer, dtype=np.float64):
    def step(carry, gradient):
        params, state = carry
        updates, state = optimizer.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), params

    weights, gradients = problem(dtype)
    return jax.lax.scan(step, (weights, optimizer.init(weights)), gradients)[1]


def run_torch(build, nu, basis="gradient", schedule=None, bias_group=None, dtype=np.float64):
    weights, gradients = problem(dtype)
    params = {name: torch.tensor(value, requires_grad=True) for name, value in weights.items()}
    groups = [{"params": [params["kernel"]]}, {"params": [params["bias"]], **(bias_group or {})}]
    optimizer = Fractional(build(groups), nu, basis)
    path = {name: [] for name in params}
    for step in range(STEPS):
        for group in optimizer.optimizer.param_groups if schedule else []:
            group["lr"] = schedule(step)
        if callable(nu):
            optimizer.nu = nu(step)
        for name, param in params.items():
            param.grad = torch.tensor(gradients[name][step])
        optimizer.step()
        for name, param in params.items():
            path[name].append(param.detach().numpy().copy())
    return path


def assert_same_path(ours, theirs, tolerance=1e-10):
    for name, path in theirs.items():
        assert np.isfinite(path).all()
        assert np.abs(path[-1] - path[0]).max() > 100 * tolerance, "the weights must move"
        np.testing.assert_allclose(ours[name], path, rtol=0, atol=tolerance)


def decaying(step):
    return 0.01 / (1 + step * np.float64(0.2))


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("nu", ORDERS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_defaults_in_float64(x64, variant, nu, basis):
    ours, theirs = VARIANTS[variant]
    # Short steps make the step basis's factor large, which at high orders amplifies rounding.
    rate = 1e-3 if basis != "step" else 0.1
    assert_same_path(
        run_jax(ours(rate, nu, basis=basis)),
        run_torch(functools.partial(theirs, lr=rate), nu, basis),
    )


@pytest.mark.parametrize("nu", [0.3, 1.9])
@pytest.mark.parametrize(("variant", "options", "torch_options"), OPTIONS)
def test_options_under_a_schedule(x64, variant, options, torch_options, nu):
    ours, theirs = VARIANTS[variant]
    assert_same_path(
        run_jax(ours(decaying, nu, **options)),
        run_torch(functools.partial(theirs, **torch_options or options), nu, schedule=decaying),
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_masked_decay_and_scheduled_order(x64, variant):
    ours, theirs = VARIANTS[variant]
    mask_name = "weight_decay_mask" if variant == "fadadelta" else "mask"
    mask = {mask_name: {"kernel": True, "bias": False}}

    def order(step):
        return 0.5 + step * np.float64(0.025)

    assert_same_path(
        run_jax(ours(decaying, order, weight_decay=0.2, **mask)),
        run_torch(
            functools.partial(theirs, weight_decay=0.2),
            order,
            schedule=decaying,
            bias_group={"weight_decay": 0.0},
        ),
    )


@pytest.mark.parametrize("nu", ORDERS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_float32(variant, nu):
    """Each step rounds weights below 4 by up to 1.2e-7 on each side: 1.2e-5 in 50 steps.

    The factor is good to 1e-5 of the distance travelled, and Adam's bias correction,
    `1 - 0.999 ** t` in float32, to 3e-5 of it.
    """
    ours, theirs = VARIANTS[variant]
    rate = 1.0 if variant == "fadadelta" else 1e-2
    reference = run_torch(functools.partial(theirs, lr=rate), nu, dtype=np.float32)
    actual = run_jax(ours(rate, nu), np.float32)
    for name, path in reference.items():
        travelled = np.abs(np.diff([problem(np.float32)[0][name], *path], axis=0)).cumsum(axis=0)
        assert actual[name].dtype == jnp.float32
        np.testing.assert_array_less(
            np.abs(actual[name] - np.array(path)), 1.2e-5 + 4e-5 * travelled
        )


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        (
            fracax.fadam(0.01, 1.35, eps_root=1e-4, nesterov=True),
            optax.nadam(0.01, eps_root=1e-4),
        ),
        (fracax.fadamw(0.01, 1.35, nesterov=True), optax.nadamw(0.01, weight_decay=1e-2)),
        (
            fracax.frmsprop(0.01, 1.35, 0.9, 1e-4, 0.5, True, False, 0.8, True, True),
            optax.rmsprop(0.01, 0.9, 1e-4, 0.5, True, False, 0.8, True, True),
        ),
    ],
)
def test_options_that_pytorch_lacks_follow_optax(x64, ours, stock):
    assert_same_path(run_jax(ours), run_jax(optax.chain(fracax.scale_by_caputo(1.35), stock)))


def test_flax_and_pytorch_train_to_the_same_network(x64):
    digits = load_digits()
    images, labels = digits.data[:256] / 16, digits.target[:256]
    linear = functools.partial(nnx.Linear, param_dtype=jnp.float64, rngs=nnx.Rngs(0))
    model = nnx.Sequential(linear(64, 16), nnx.tanh, linear(16, 10))
    twin = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.Tanh(), torch.nn.Linear(16, 10))
    for index in (0, 2):
        twin[index].weight.data = torch.tensor(np.array(model.layers[index].kernel[...]).T)
        twin[index].bias.data = torch.tensor(np.array(model.layers[index].bias[...]))

    chain = optax.chain(fracax.scale_by_caputo(1.9), optax.adam(1e-3))
    optimizer = nnx.Optimizer(model, chain, wrt=nnx.Param)
    twin_optimizer = Fractional(Adam(twin.parameters(), lr=1e-3), 1.9)

    @nnx.jit
    def step(model, optimizer):
        loss, gradients = nnx.value_and_grad(
            lambda m: optax.softmax_cross_entropy_with_integer_labels(m(images), labels).mean()
        )(model)
        optimizer.update(model, gradients)
        return loss

    losses = []
    for _ in range(STEPS):
        losses.append(step(model, optimizer))
        twin.zero_grad()
        loss = torch.nn.functional.cross_entropy(twin(torch.tensor(images)), torch.tensor(labels))
        loss.backward()
        twin_optimizer.step()
        np.testing.assert_allclose(losses[-1], loss.item(), rtol=0, atol=1e-10)

    assert losses[-1] < 0.8 * losses[0]
    for index in (0, 2):
        np.testing.assert_allclose(
            model.layers[index].kernel[...], twin[index].weight.detach().T, rtol=0, atol=1e-10
        )
