"""`update` takes whatever `params` Optax's own optimizers take: a whole model, or none."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fracax

OPTIMIZERS = ["fsgd", "fadam", "fadamw", "fadan", "frmsprop", "fadadelta"]
UNDECAYED = [name for name in OPTIMIZERS if name != "fadamw"]
WEIGHT, GRADIENT = np.float32([1.0, -2.0]), np.float32([0.5, 3.0])
# An Equinox module has all of these as leaves, and its gradient has `None` in their place.
OTHER_LEAVES = {
    "activation": jax.nn.relu,
    "name": "layer",
    "dtype": jnp.float32,
    "rate": 0.5,
    "inference": False,
    "indices": np.arange(2),
    "frozen": np.ones(3, np.float32),
}


def filtered(weight):
    return {"weight": weight, **dict.fromkeys(OTHER_LEAVES)}


def unfiltered(weight):
    return {"weight": weight, **OTHER_LEAVES}


def build(name, **options):
    if name == "scale_by_caputo":
        return fracax.scale_by_caputo(1.35, **options)
    return getattr(fracax, name)(0.1, 1.35, weight_decay=0.1, **options)


def two_steps(optimizer, state, as_params):
    _, state = optimizer.update(filtered(GRADIENT), state, as_params(WEIGHT))
    return optimizer.update(filtered(GRADIENT), state, as_params(3 * WEIGHT))


@pytest.mark.parametrize("basis", ["gradient", "rms", "parameter", "step"])
@pytest.mark.parametrize("name", ["scale_by_caputo", *OPTIMIZERS])
def test_an_unfiltered_model_equals_a_filtered_one(name, basis):
    optimizer = build(name, basis=basis)
    state = optimizer.init(filtered(WEIGHT))
    chex.assert_trees_all_equal(
        two_steps(optimizer, state, unfiltered), two_steps(optimizer, state, filtered)
    )


@pytest.mark.parametrize("name", ["fsgd", "fadam", "fadamw", "fadan", "frmsprop"])
def test_a_mask_of_the_filtered_model_serves_the_unfiltered_one(name):
    optimizer = build(name, mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim > 0, tree))
    state = optimizer.init(filtered(WEIGHT))
    chex.assert_trees_all_equal(
        two_steps(optimizer, state, unfiltered), two_steps(optimizer, state, filtered)
    )


@pytest.mark.parametrize("basis", ["gradient", "rms", "parameter", "step"])
@pytest.mark.parametrize("name", ["scale_by_caputo", "fsgd"])
def test_init_takes_an_unfiltered_model_as_sgd_does(name, basis):
    optimizer = build(name, basis=basis)
    chex.assert_trees_all_equal(
        two_steps(optimizer, optimizer.init(unfiltered(WEIGHT)), unfiltered)[0],
        two_steps(optimizer, optimizer.init(filtered(WEIGHT)), filtered)[0],
    )


@pytest.mark.parametrize("wrap", [lambda update: update, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", UNDECAYED)
def test_params_are_optional_without_decay(name, wrap):
    factory = getattr(fracax, name)
    plain = factory(0.1, 1.35)
    expected, _ = plain.update(GRADIENT, plain.init(WEIGHT), WEIGHT)
    for optimizer in (plain, optax.inject_hyperparams(factory)(0.1, 1.35)):
        updates, _ = wrap(optimizer.update)(GRADIENT, optimizer.init(WEIGHT))
        np.testing.assert_allclose(updates, expected, rtol=1e-4)


@pytest.mark.parametrize(("ours", "stock"), [(fracax.fsgd, optax.sgd), (fracax.fadam, optax.adam)])
def test_injected_order_one_without_params_equals_optax(ours, stock):
    ours, stock = optax.inject_hyperparams(ours)(0.1, 1.0), optax.inject_hyperparams(stock)(0.1)
    actual, expected = (jax.jit(o.update)(GRADIENT, o.init(WEIGHT))[0] for o in (ours, stock))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("name", UNDECAYED)
def test_decay_without_params_is_never_dropped(name):
    factory = getattr(fracax, name)
    for decay in (0.1, jnp.asarray(0.1), optax.constant_schedule(0.1)):
        optimizer = factory(0.1, 1.35, weight_decay=decay)
        with pytest.raises(ValueError, match="pass `params`"):
            jax.jit(optimizer.update)(GRADIENT, optimizer.init(WEIGHT))
    injected = optax.inject_hyperparams(factory)(0.1, 1.35, weight_decay=0.1)
    with pytest.raises(ValueError, match="pass `params`"):
        injected.update(GRADIENT, injected.init(WEIGHT))
    assert jnp.isnan(jax.jit(injected.update)(GRADIENT, injected.init(WEIGHT))[0]).all()


def test_fadamw_asks_for_params_as_adamw_does():
    optimizer = optax.inject_hyperparams(fracax.fadamw)(0.1, 1.35)
    with pytest.raises(ValueError, match="pass `params`"):
        jax.jit(optimizer.update)(GRADIENT, optimizer.init(WEIGHT))
