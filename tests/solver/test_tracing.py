"""An objective sees today's data, and one form compiles once."""

import functools
import gc
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fracax
from fracax import stepwise
from fracax.solver.numerics import program
from fracax.solver.search.running import loop
from tests.solver.objectives import KEY, sphere

GLOBAL = types.SimpleNamespace(y=1.0)


def solve(fun, lower=(-5, -5), upper=5, **options):
    return fracax.hmc_pso(fun, lower, upper, key=KEY, **{"max_evals": 1500, **options})


class Model:
    def misfit(self, x):
        return sphere(x, self.y)


@pytest.mark.parametrize("kind", [float, np.array, jnp.array, lambda y: np.full(2, y)])
@pytest.mark.parametrize("place", ["args", "self", "global", "partial"])
def test_changed_data_is_seen_and_compiles_nothing(place, kind, compilations):
    holder = GLOBAL if place == "global" else Model()
    fun, args = {
        "args": (lambda x, data: sphere(x, data.y), (holder,)),
        "self": (getattr(holder, "misfit", None), ()),
        "global": (lambda x: sphere(x, GLOBAL.y), ()),
        "partial": (functools.partial(Model.misfit, holder), ()),
    }[place]
    for y in (1.0, 3.0):
        holder.y = kind(y)
        compilations.clear()
        np.testing.assert_allclose(np.asarray(solve(fun, args=args).x), y, atol=1e-5)
    assert not compilations


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_edited_in_place(dtype):
    centre = np.ones(2, dtype)

    def in_a_loop(x):
        return jax.lax.fori_loop(0, 2, lambda _, total: total + sphere(x, centre), 0.0)

    gc.disable()  # Nothing may wait for the collector to let go of the old values.
    try:
        for centre[:] in (1, 3):
            for fun in (lambda x: sphere(x, centre), in_a_loop):
                np.testing.assert_allclose(solve(fun).x, centre, atol=1e-5)
            np.testing.assert_allclose(solve(sphere, args=(centre,)).x, centre, atol=1e-5)
    finally:
        gc.enable()


def test_constraints_see_changed_data():
    for GLOBAL.y in (1.0, 3.0):
        result = solve(sphere, constraints=lambda x: GLOBAL.y - x[0])
        np.testing.assert_allclose(result.x[0], GLOBAL.y, atol=1e-3)


@pytest.mark.parametrize(
    ("centre", "n", "expected"),
    [
        (lambda n: 10**-n, 1, 0.1),
        (lambda n: n**2 / 1e10, 100_000, 1),
        (lambda n: n**2 / 1e10, np.array([100_000]), 1),
        (lambda n: n / 1e9, np.array([3_000_000_000]), 3),
        (lambda n: n / 1e9, 3_000_000_000, 3),
        (lambda n: sum(range(n)), 3, 3),
        (lambda n: n**2 * 1e60, 1e-30, 1),
    ],
)
def test_numbers_keep_their_own_arithmetic(centre, n, expected):
    result = solve(lambda x, n: sphere(x, centre(n)), args=(n,))
    np.testing.assert_allclose(result.x, expected, atol=1e-5)


def test_python_integers_may_set_shapes():
    result = solve(
        lambda x, n: sphere(x[:n], 1) + sphere(x.reshape(n, 2)[1], 2), [-5] * 4, args=(2,)
    )
    np.testing.assert_allclose(result.x, [1, 1, 2, 2], atol=1e-3)


def test_numpy_arguments_take_a_traced_index_and_are_never_written():
    def fun(x, table):
        table -= 1
        return table[x[0].astype(int)] + table.at[0].get() * x[1] ** 2

    table = np.array([5.0, 3, 0, 4])
    assert solve(fun, [0, -1], [3, 1], args=(table,), integer=[True, False]).x[0] == 2
    np.testing.assert_array_equal(table, [5, 3, 0, 4])


def test_so_do_those_of_a_function_that_is_a_pytree():
    fun = jax.tree_util.Partial(lambda table, x: table[x[0].astype(int)], np.array([5.0, 0, 4]))
    assert solve(fun, [0], 2, integer=True).x == 1


def test_a_branch_that_is_not_taken_never_runs():
    """As in Equinox's `error_if`, and so in Diffrax."""

    def fail():
        raise AssertionError

    def fun(x, is_bad):
        shape = jax.ShapeDtypeStruct((), x.dtype)
        return sphere(x) + jax.lax.cond(is_bad, lambda: jax.pure_callback(fail, shape), lambda: 0.0)

    assert solve(fun, args=(jnp.array(False),)).fun < 1e-10


def test_big_endian_input():
    solve(sphere, args=(np.zeros(2),))  # JAX misreads such an array once it has compiled.
    result = solve(sphere, np.full(2, -5, ">f8"), args=(np.array([1, 2], ">f4"),))
    np.testing.assert_allclose(result.x, [1, 2], atol=1e-5)


def simulation(x, rate, steps):
    """Numbers inside every kind of control flow."""
    state, path = jax.lax.scan(lambda s, t: (s * rate + t * x[0], s), x[1], jnp.arange(3.0))
    state = jax.lax.while_loop(
        lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] * rate), (0, state)
    )
    bent = jax.lax.cond(x[0] > rate, lambda: jax.nn.softplus(rate * x[0]), lambda: x[1] - rate)
    solved = jnp.linalg.solve(jnp.eye(2) * (3 + rate) + jnp.tanh(x)[:, None], x)
    noise = jax.random.normal(jax.random.key(steps))
    inner = jax.jit(jax.checkpoint(lambda y: jnp.where(y > 0, y, rate) ** (rate + 3.5)))(x)
    return state[1] + path.sum() + bent + solved.sum() + noise + inner.sum() + steps % 3


@given(
    st.floats(0.125, 0.875), st.integers(0, 9), st.lists(st.floats(-2, 2), min_size=2, max_size=2)
)
def test_a_program_equals_its_function_and_has_one_form(rate, steps, x):
    def split(rate, steps):
        return program.split(jax.make_jaxpr(lambda x: simulation(x, rate, steps))(x))

    x = np.float32(x)
    (form, data), (first, _) = split(rate, steps), split(0.3, 2)
    assert form == first
    assert hash(form) == hash(first)
    expected = TRACED_SIMULATION(x, rate, steps)
    np.testing.assert_allclose(replay(form, data, x)[0], expected, rtol=1e-4, atol=1e-5)


TRACED_SIMULATION = jax.jit(simulation)
replay = jax.jit(lambda form, data, x: form.bind(data)(x), static_argnums=0)


def test_different_functions_have_different_forms():
    functions = [
        jnp.sin,
        jnp.cos,
        lambda x: x**2,
        lambda x: x**3,
        lambda x: x**2.0,
        lambda x: x**0.5,
    ]
    functions += [lambda x: x[0], lambda x: x[1], lambda x: x - x[::-1], lambda x: x[::-1] - x]
    functions += [
        functools.partial(jax.pure_callback, callback, jax.ShapeDtypeStruct((2,), np.float32))
        for callback in (np.sin, np.cos, *(lambda x, n=n: x + n for n in range(2)))
    ]
    forms = {program.split(jax.make_jaxpr(f)(np.ones(2, np.float32)))[0] for f in functions}
    assert len(forms) == len(functions)


def on_the_host(x):
    shape = jax.ShapeDtypeStruct((), x.dtype)
    return jax.pure_callback(lambda x: np.square(x).sum(-1), shape, x, vmap_method="expand_dims")


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda c: lambda x: sphere(x, c), {}),
        (lambda c: lambda x: jax.nn.relu(simulation(x, c, 2)), {}),
        (lambda c: lambda x: jax.nn.softplus(x - c).sum(), {"gradient": True}),
        (lambda c: lambda x: on_the_host(x - c), {}),
    ],
    ids=["plain", "control flow", "gradient", "callback"],
)
def test_new_lambdas_compile_nothing(make, options, compilations):
    solve(make(0.25), **options)
    compilations.clear()
    for centre in (0.5, 0.75):
        solve(make(centre), **options)
    assert not compilations


def test_a_search_compiles_its_loop_once(compilations):
    """Its pieces must all take the same kind of state."""
    centres = jax.device_put(jnp.arange(3.0), jax.devices()[0])

    def run(max_evals):
        return jax.vmap(lambda c: solve(sphere, args=(c,), max_evals=max_evals))(centres)

    run(6)
    compilations.clear()
    run(600)
    assert not compilations


def test_old_programs_and_data_are_freed(monkeypatch):
    monkeypatch.setattr(loop, "compiled", functools.lru_cache(1)(loop.compiled.__wrapped__))
    client, counts = jax.devices()[0].client, []
    for power in (2, 4, 6):
        data = np.ones(2)
        solve(lambda x, data, power=power: jnp.sum((x - data) ** power), args=(data,), adapt=False)
        data = weakref.ref(data)
        gc.collect()
        assert data() is None
        counts.append(len(client.live_executables()))
    assert counts[2] <= counts[0]


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("chosen", [None, "bfloat16"])
def test_matrix_products_are_exact_unless_the_user_chooses(chosen, gradient):
    def fun(x):
        return sphere(np.ones((7, 2), np.float32) @ x)

    with jax.default_matmul_precision(chosen):
        text = jax.jit(lambda: solve(fun, gradient=gradient)).lower().as_text()
    products = [line for line in text.splitlines() if "dot_general" in line and "7x" in line]
    assert products
    assert all(("HIGHEST" in line) == (chosen is None) for line in products)


def by_run(centre):
    state = stepwise.init([-5, -5], 5, key=KEY, max_evals=60)
    return stepwise.result(stepwise.run(state, sphere, args=(centre,)))


def by_ask_and_tell(centre):
    def generation(state, _):
        points = stepwise.ask(state)
        return stepwise.tell(state, points, jax.vmap(sphere, (0, None))(points, centre)), None

    state = jax.lax.scan(generation, stepwise.init([-5, -5], 5, key=KEY), length=3)[0]
    return stepwise.result(state)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, lambda f: jax.jit(jax.grad(f))])
@pytest.mark.parametrize("function", [by_run, by_ask_and_tell])
def test_a_derivative_of_a_stepwise_search_raises(derivative, function):
    with pytest.raises(NotImplementedError, match="no derivative"):
        derivative(lambda c: function(c).x[0])(1.0)


def test_a_result_may_be_used_as_a_constant():
    def minimum(c):
        x = jax.lax.stop_gradient(solve(lambda x: sphere(x, c) + sphere(x)).x)
        return sphere(x, c) + sphere(x)

    np.testing.assert_allclose(jax.grad(minimum)(1.0), 2, atol=1e-2)
