"""What Optax asks of every optimizer."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import fracax

# The factory, its options, and a learning rate that suits the test functions.
CASES = {
    "fsgd": (fracax.fsgd, {}, 2e-3),
    "fsgdm": (fracax.fsgd, {"momentum": 0.9, "dampening": 0.1}, 1e-3),
    "fadam": (fracax.fadam, {}, 0.1),
    "fadam-amsgrad": (fracax.fadam, {"amsgrad": True, "basis": "parameter"}, 0.1),
    "fadam-rms": (fracax.fadam, {"basis": "rms"}, 0.1),
    "fadam-step": (fracax.fadam, {"basis": "step"}, 0.1),
    "fadamw": (fracax.fadamw, {"weight_decay": 1e-4}, 0.1),
    "fadan": (fracax.fadan, {"weight_decay": 1e-4}, 0.1),
    "frmsprop": (fracax.frmsprop, {"momentum": 0.5}, 1e-2),
    "fadadelta": (fracax.fadadelta, {}, 1.0),
}
NU = 1.35


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def build(case):
    return functools.partial(case[0], **case[1])


def make_params(dtype=jnp.float32):
    return {"w": jnp.linspace(-1, 2, 16).astype(dtype), "b": jnp.array(0.5, dtype)}


def train_step(optimizer, params, state, **extra):
    gradient = jax.tree.map(lambda p: p * p - 0.1, params)
    updates, state = optimizer.update(gradient, state, params, **extra)
    chex.assert_trees_all_equal_shapes_and_dtypes(updates, gradient)
    return optax.apply_updates(params, updates), state


def train(optimizer, params, steps=3):
    def step(_, carry):
        return train_step(optimizer, *carry)

    return jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))


def parabola(x):
    return jnp.sum((x - 1) ** 2)


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


@pytest.mark.parametrize("function", [parabola, rosenbrock])
def test_reaches_the_minimum(case, build, function):
    steps = 20_000
    optimizer = build(optax.cosine_decay_schedule(case[2], steps), NU)

    def step(_, carry):
        updates, state = optimizer.update(jax.grad(function)(carry[0]), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    start = jnp.array([-0.5, 0.5])
    end, _ = jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))
    np.testing.assert_allclose(end, 1, atol=3e-2)


def test_map_params_accepts_the_state(build):
    optimizer = build(0.1, NU)
    state = optimizer.init(make_params())
    marked = optax.tree.map_params(optimizer, lambda _: "param", state)
    for before, after in zip(jax.tree.leaves(state), jax.tree.leaves(marked), strict=True):
        assert isinstance(after, str) == (before.dtype == jnp.float32)


def test_donated_steps_with_unknown_keywords_compile_once(build, compilations):
    optimizer, params = build(0.1, optax.linear_schedule(1.9, 1.1, 10)), make_params()
    step = jax.jit(functools.partial(train_step, optimizer, unknown=1), donate_argnums=(0, 1))
    carry = step(params, optimizer.init(params))
    assert compilations
    compilations.clear()
    carry = step(*step(*carry))
    assert not compilations
    chex.assert_trees_all_close(carry, train(optimizer, make_params()), rtol=1e-5)


def test_state_survives_donating_the_params(build):
    optimizer, params = build(0.1, NU), make_params()
    _, state = optimizer.update(make_params(), optimizer.init(params), params)
    jax.tree.map(lambda leaf: leaf.delete(), params)
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(state))


def test_injected_and_scheduled_equal_constant(case, build):
    factory, options, _ = case
    expected, _ = train(build(0.01, NU), make_params())
    for optimizer in (
        optax.inject_hyperparams(factory)(0.01, NU, **options),
        build(optax.constant_schedule(0.01), optax.constant_schedule(NU)),
    ):
        chex.assert_trees_all_close(train(optimizer, make_params())[0], expected, rtol=1e-5)


def test_vmap_over_hyperparameters(build):
    def run(rate, nu):
        return train(build(rate, nu), make_params())[0]["w"]

    swept = jax.vmap(run)(jnp.array([0.01, 0.02]), jnp.array([0.3, 1.0]))
    np.testing.assert_allclose(swept, [run(0.01, 0.3), run(0.02, 1.0)], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "complex64"])
def test_dtypes_hold_through_cond_and_multisteps(x64, build, dtype):
    optimizer, params = build(np.float64(0.01), NU), make_params(dtype)
    carry = (params, optimizer.init(params))
    stepped = jax.eval_shape(
        lambda: jax.lax.cond(True, lambda: train_step(optimizer, *carry), lambda: carry)
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(stepped, carry)
    accumulated, _ = train(optax.MultiSteps(optimizer, 2, accumulator_dtype=dtype), params, steps=4)
    chex.assert_trees_all_close(accumulated, train(optimizer, params, 2)[0], rtol=1e-2)


def test_float16_has_float32_results(build):
    optimizer = build(0.1, NU)
    gradient, params = jnp.array([0, 1e-5, 1e-3, 1, 1e4], jnp.float16), jnp.zeros(5, jnp.float16)

    def update(gradient, params):
        return optimizer.update(gradient, optimizer.init(params), params)[0]

    expected = update(gradient.astype(jnp.float32), params.astype(jnp.float32))
    actual = update(gradient, params)
    assert actual[0] == 0
    np.testing.assert_array_equal(actual, expected.astype(jnp.float16))


def test_leaves_without_a_gradient_pass_through(build):
    optimizer = build(0.1, NU)
    params = {"w": jnp.ones(2), "int": jnp.arange(3), "none": None, "empty": jnp.zeros((0, 2))}
    params["masked"] = optax.MaskedNode()
    gradient = jax.grad(lambda p: p["w"].sum(), allow_int=True)(params)
    updates, _ = optimizer.update(gradient, optimizer.init(params), params)
    chex.assert_trees_all_equal_structs(updates, gradient)
    assert updates["int"].dtype == jax.dtypes.float0
    assert updates["empty"].shape == (0, 2)
    assert (updates["w"] < 0).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_init_takes_shapes(build, dtype):
    optimizer, params = build(0.1, NU), make_params(dtype)
    chex.assert_trees_all_equal(
        optimizer.init(jax.eval_shape(lambda: params)), optimizer.init(params)
    )


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_sharding_is_kept_without_communication(build, axis_type):
    mesh = jax.make_mesh((8,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    sharding, optimizer = NamedSharding(mesh, PartitionSpec("data")), build(0.1, NU)
    with jax.set_mesh(mesh):
        params = jax.device_put(np.linspace(-1, 2, 2048, dtype=np.float32), sharding)
        step = (
            jax.jit(functools.partial(train_step, optimizer))
            .lower(params, optimizer.init(params))
            .compile()
        )
        outputs = step(params, optimizer.init(params))
    assert not re.search("all-reduce|all-gather|all-to-all|collective-permute", step.as_text())
    for leaf in jax.tree.leaves(outputs):
        assert leaf.ndim == 0 or leaf.sharding.is_equivalent_to(sharding, 1)
    np.testing.assert_allclose(outputs[0], train(optimizer, np.asarray(params), 1)[0], atol=1e-6)


def test_lowers_for_accelerators(build):
    def step(params, nu):
        optimizer = build(0.1, nu)
        return train_step(optimizer, params, optimizer.init(params))[0]

    params = [jnp.ones(3), jnp.ones(2048, jnp.bfloat16)]
    module = jax.export.export(jax.jit(step), platforms=["cuda", "tpu"])(params, NU).mlir_module()
    assert "f64" not in module
    assert "callback" not in module


def test_checkpoint_gives_the_same_next_update(build, orbax_round_trip):
    optimizer = build(0.1, optax.linear_schedule(1.9, 1.1, 10))
    carry = train(optimizer, make_params())
    restored = orbax_round_trip(carry, (make_params(), optimizer.init(make_params())))
    chex.assert_trees_all_equal(train_step(optimizer, *restored), train_step(optimizer, *carry))


@pytest.mark.parametrize(("ours", "stock"), [(fracax.fsgd, optax.sgd), (fracax.fadam, optax.adam)])
def test_no_memory_beyond_optax(ours, stock):
    params = jax.device_put(jnp.ones((512, 512)), jax.devices("cpu")[0])

    def memory(optimizer):
        def step(params, state, gradient):
            updates, state = optimizer.update(gradient, state, params)
            return optax.apply_updates(params, updates), state

        lowered = jax.jit(step, donate_argnums=(0, 1)).lower(params, optimizer.init(params), params)
        usage = lowered.compile().memory_analysis()
        return usage.argument_size_in_bytes, usage.temp_size_in_bytes

    assert memory(ours(0.1, 1.9)) == memory(stock(0.1))


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (fracax.fsgd, {}),
        (fracax.fadadelta, {}),
        (fracax.fadam, {"eps_root": 1e-8}),
        (fracax.fadamw, {"eps_root": 1e-8}),
        (fracax.fadan, {"eps_root": 1e-8}),
        (fracax.frmsprop, {"eps_in_sqrt": True}),
    ],
)
def test_meta_gradients_are_finite_at_zero(factory, options):
    def update(gradient, nu):
        optimizer = factory(0.1, nu, **options)
        return optimizer.update(gradient, optimizer.init(1.0), 1.0)[0]

    in_gradient, in_order = jax.grad(update, (0, 1))(0.0, NU)
    assert -np.inf < in_gradient < 0
    assert in_order == 0


def test_conflicting_options_raise():
    with pytest.raises(ValueError, match="dampening=0"):
        fracax.fsgd(0.1, NU, momentum=0.9, nesterov=True, dampening=0.1)
    with pytest.raises(ValueError, match="cannot be combined"):
        fracax.fadam(0.1, NU, amsgrad=True, nesterov=True)


def test_accumulator_dtypes():
    for optimizer, field in [
        (fracax.fsgd(0.1, NU, 0.9, accumulator_dtype=jnp.bfloat16), "trace"),
        (fracax.fadam(0.1, NU, mu_dtype=jnp.bfloat16), "mu"),
        (fracax.fadam(0.1, NU, mu_dtype=jnp.bfloat16, amsgrad=True), "mu"),
    ]:
        assert optax.tree.get(train(optimizer, jnp.ones(2))[1], field).dtype == jnp.bfloat16
