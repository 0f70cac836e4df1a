"""What `loss_fn` reads from outside."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from tests.solver.objectives import KEY

OUTPUTS, TARGETS = np.full(4, 2, np.float32), np.zeros(4, np.float32)


@pytest.mark.parametrize("kind", [float, np.array, jnp.array])
def test_changed_data_is_seen_and_compiles_nothing(kind, compilations):
    data = types.SimpleNamespace()
    loss = fracax.swarm_loss(lambda output, _: (output - data.y) ** 2)
    for y in (1.0, 4.0):
        data.y = kind(y)
        compilations.clear()
        value, gradient = jax.value_and_grad(loss)(OUTPUTS, TARGETS, KEY)
        assert float(value) == (2 - y) ** 2
        np.testing.assert_array_equal(np.sign(gradient), np.sign(2 - y))
    assert not compilations


def weighted(outputs, weight):
    return fracax.swarm_loss(lambda y, t: weight * abs(y - t))(outputs, TARGETS, KEY)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_a_derivative_in_a_closed_over_value_is_refused(derivative):
    with pytest.raises(NotImplementedError, match="closes over"):
        jax.jit(derivative(weighted, 1))(OUTPUTS, 2.0)


def test_a_traced_constant_is_fine():
    assert (jax.jit(jax.grad(weighted))(OUTPUTS, 2.0) > 0).all()


def test_matrix_products_are_exact():
    loss = fracax.swarm_loss(lambda y, _: (np.ones((7, 2), np.float32) @ y).max())
    text = jax.jit(loss).lower(np.ones((4, 2), np.float32), None, KEY).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line and "7x" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
