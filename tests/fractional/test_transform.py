"""`scale_by_caputo` as an Optax transform."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from flax.training.train_state import TrainState

import fracax

BASES = ["gradient", "rms", "parameter", "step"]
GRADIENT = np.array([0.5, -2.0, 0.0], np.float32)


def first_update(transform, gradient=GRADIENT):
    return transform.update(gradient, transform.init(gradient), gradient)[0]


@pytest.mark.parametrize("nu", [0, 2, -0.5, 2.5, np.nan, np.inf, np.float32(3)])
def test_concrete_order_out_of_range_raises(nu):
    with pytest.raises(ValueError, match="between 0 and 2"):
        fracax.scale_by_caputo(nu)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nu": "1.5"}, TypeError, "`nu` must be a real number"),
        ({"nu": None}, TypeError, "`nu` must be a real number"),
        ({"nu": [1.2, 1.5]}, ValueError, "`nu` must be a scalar"),
        ({"nu": 1.5, "eps": -1e-6}, ValueError, "`eps` must be finite and not negative"),
        ({"nu": 1.5, "basis": "weights"}, ValueError, "`basis` must be one of"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fracax.scale_by_caputo(**options)


@pytest.mark.parametrize("basis", BASES)
def test_traced_order_out_of_range_gives_nan(basis):
    def update(nu):
        return first_update(fracax.scale_by_caputo(nu, basis=basis))

    updates = jax.vmap(update)(jnp.array([1.5, 0.0, 2.0, -1.0, 2.5, 3.0, np.nan]))
    np.testing.assert_allclose(updates[0], update(1.5), rtol=1e-5)
    assert jnp.isnan(updates[1:]).all()


@pytest.mark.parametrize("basis", ["parameter", "step"])
def test_missing_params_raise(basis):
    transform = fracax.scale_by_caputo(1.5, basis=basis)
    with pytest.raises(ValueError, match="pass `params`"):
        transform.update(GRADIENT, transform.init(GRADIENT))


def test_default_basis_adds_no_state():
    state = optax.chain(fracax.scale_by_caputo(1.9), optax.adam(1e-3)).init(GRADIENT)
    assert not jax.tree.leaves(state[0])
    assert optax.tree.get(state, "count") == 0


def test_step_basis_starts_with_a_factor_of_one():
    np.testing.assert_array_equal(first_update(fracax.scale_by_caputo(1.9, basis="step")), GRADIENT)


@pytest.mark.parametrize("basis", BASES)
def test_missing_gradients_pass_through(basis):
    transform = fracax.scale_by_caputo(1.5, basis=basis)
    params = {"frozen": jnp.ones(2), "trained": jnp.ones(3)}
    updates, _ = transform.update(
        {"frozen": None, "trained": GRADIENT}, transform.init(params), params
    )
    assert updates["frozen"] is None


def test_orders_differ_between_layers():
    orders = {"encoder": 0.5, "head": 1.9}
    transform = optax.partition(
        {name: fracax.scale_by_caputo(nu, basis="parameter") for name, nu in orders.items()},
        {name: name for name in orders},
    )
    updates = first_update(transform, dict.fromkeys(orders, GRADIENT))
    for name, nu in orders.items():
        chex.assert_trees_all_equal(updates[name], first_update(fracax.scale_by_caputo(nu)))


def test_injected_order_is_changed_through_hyperparams():
    optimizer = optax.inject_hyperparams(fracax.fadam)(0.1, nu=1.9)
    state = optimizer.init(GRADIENT)
    state.hyperparams["nu"] = jnp.asarray(0.5)
    _, state = optimizer.update(GRADIENT, state, GRADIENT)
    second_moment = optax.tree.get(state.inner_state, "nu")
    expected = 1e-3 * first_update(fracax.scale_by_caputo(0.5)) ** 2
    np.testing.assert_allclose(second_moment, expected, rtol=1e-4)


def test_injected_order_keeps_its_precision_under_bfloat16():
    gradient = GRADIENT.astype(jnp.bfloat16)
    inject = optax.inject_hyperparams(fracax.fsgd, hyperparam_dtype=jnp.float32)
    actual = jax.jit(lambda g: first_update(inject(1.0, nu=1.997), g))(gradient)
    chex.assert_trees_all_equal(actual, first_update(fracax.fsgd(1.0, 1.997), gradient))


def test_apply_if_finite_sees_bad_gradients():
    optimizer = optax.chain(
        fracax.scale_by_caputo(1.9), optax.apply_if_finite(optax.sgd(0.1), max_consecutive_errors=3)
    )
    np.testing.assert_array_equal(first_update(optimizer, jnp.array([1.0, np.inf])), 0)


def test_linen_train_state():
    model, inputs = linen.Dense(1), jax.random.normal(jax.random.key(0), (32, 3))
    targets = inputs @ jnp.array([[1.0], [-2.0], [0.5]])
    state = TrainState.create(
        apply_fn=model.apply,
        params=model.init(jax.random.key(1), inputs),
        tx=fracax.fadam(0.1, 1.3),
    )

    def loss(params):
        return jnp.mean((model.apply(params, inputs) - targets) ** 2)

    state = jax.lax.fori_loop(
        0, 300, lambda _, state: state.apply_gradients(grads=jax.grad(loss)(state.params)), state
    )
    assert loss(state.params) < 1e-4


@pytest.mark.parametrize("nu", [1.1, 1.9])
@pytest.mark.parametrize("size", [1e-30, 1e-15, 1, 1e15, 1e35])
def test_the_rms_basis_holds_where_squares_leave_float32(nu, size):
    gradients = size * np.random.default_rng(0).lognormal(size=(5, 2000))
    transform = fracax.scale_by_caputo(nu, 0, basis="rms")
    state = transform.init(jnp.zeros(2000))
    for gradient in gradients:
        updates, state = transform.update(jnp.asarray(gradient), state)
    rms = np.average(gradients**2, 0, weights=0.999 ** np.arange(5)[::-1]) ** 0.5
    expected = gradients[-1] * rms ** (1 - nu) / math.gamma(2 - nu)
    np.testing.assert_allclose(updates, expected, rtol=2e-5)


def test_the_rms_basis_shows_a_bad_gradient_and_forgets_it():
    transform = fracax.scale_by_caputo(1.9, basis="rms")
    updates, state = transform.update(jnp.array([np.nan, np.inf, 0]), transform.init(GRADIENT))
    assert np.isfinite(updates).tolist() == [False, False, True]
    assert np.isfinite(transform.update(GRADIENT, state)[0]).all()


def test_the_rms_basis_has_meta_gradients_at_zero():
    def total(gradient, nu, basis):
        return first_update(fracax.scale_by_caputo(nu, basis=basis), gradient).sum()

    # On the first step the two bases are the same function.
    ours, same = (jax.grad(total, (0, 1))(GRADIENT, 1.5, basis) for basis in ("rms", "gradient"))
    chex.assert_trees_all_close(ours, same, rtol=1e-4)
