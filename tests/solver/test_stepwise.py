"""init, ask and tell."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from fracax import Status, stepwise
from tests.solver.objectives import KEY, both_modes

LOWER, UPPER = {"a": [-5, -5], "n": -5}, 5


def fun(x):
    # Only operations that round the same however they are compiled.
    return jnp.maximum(jnp.abs(x["a"] - 1).max(), jnp.abs(x["n"] - 2))


def constraint(x):
    return x["a"][0] - 0.5


def equality(x):
    return x["a"][1] - x["n"]


def advance(state, steps):
    for _ in range(steps):
        points = stepwise.ask(state)
        state = stepwise.tell(state, points, jax.vmap(fun)(points))
    return state


@both_modes
@pytest.mark.parametrize("constrained", [False, True])
def test_same_result_as_one_call_up_to_rounding(x64, adapt, constrained):
    options = {
        "key": KEY,
        "adapt": adapt,
        "max_evals": 400 if adapt else 4000,
        "history": 5 * constrained,
    }
    options["integer"] = {"a": False, "n": True}
    functions = {"constraints": constraint, "equalities": equality} if constrained else {}
    state = stepwise.init(LOWER, UPPER, **options, **{f"num_{name}": 1 for name in functions})
    while not stepwise.done(state):
        points = jax.tree.map(np.array, stepwise.ask(state))
        extras = {name: jax.vmap(function)(points) for name, function in functions.items()}
        state = stepwise.tell(state, points, jax.vmap(fun)(points).tolist(), **extras)
    expected = fracax.hmc_pso(fun, LOWER, UPPER, **options, **functions)
    chex.assert_trees_all_close(stepwise.result(state), expected, rtol=1e-7, atol=1e-9)


@both_modes
def test_resumes_from_orbax_bit_for_bit(adapt, orbax_round_trip):
    def init(key):
        return stepwise.init(LOWER, UPPER, key=key, adapt=adapt, target=-1)

    halfway = orbax_round_trip(advance(init(KEY), 50), init(jax.random.key(1)))
    chex.assert_trees_all_equal(advance(halfway, 50), advance(init(KEY), 100))


def test_under_jit_and_vmap():
    def solve(key):
        state = stepwise.init(LOWER, UPPER, key=key, target=1e-3)
        return stepwise.result(jax.lax.fori_loop(0, 400, lambda _, state: advance(state, 1), state))

    result = jax.jit(jax.vmap(solve))(jax.random.split(KEY, 4))
    assert (result.status == Status.TARGET_REACHED).all()


def test_failed_evaluations_and_a_result_on_the_way():
    state = stepwise.init([0, 0], 1, key=KEY)
    points = stepwise.ask(state)
    result = stepwise.result(stepwise.tell(state, points, [None, np.nan, 3, 2, np.inf, 5]))
    assert (result.fun, result.status, result.success) == (2, Status.RUNNING, False)
    np.testing.assert_array_equal(result.x, points[3])


def test_wrong_tells():
    state = stepwise.init([0, 0], 1, key=KEY, max_evals=12)
    points, values = stepwise.ask(state), np.arange(6.0)
    after = stepwise.tell(state, points, values)
    for arguments, message in [
        ((state, points, values[:5]), r"`values` has shape \(5,\), but these points need \(6,\)"),
        ((state, points, np.zeros((6, 2))), "`values` has shape"),
        ((state, points + 0.5, values), "not what `ask"),
        ((state, values, points), "not what `ask"),
        ((state, {"x": points}, values), "not what `ask"),
        ((after, points, values), "not what `ask"),
    ]:
        with pytest.raises(ValueError, match=message):
            stepwise.tell(*arguments)
    with pytest.raises(ValueError, match="expects 0 `constraints`"):
        stepwise.tell(state, points, values, constraints=values)
    last = stepwise.tell(after, stepwise.ask(after), values)
    with pytest.raises(ValueError, match="has stopped"):
        stepwise.tell(last, stepwise.ask(last), values)
