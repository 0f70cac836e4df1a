"""Stopping a search, and going on with it."""

import inspect
import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from fracax import Status, stepwise
from tests.solver.objectives import KEY, rastrigin, rosenbrock, sphere

BOX, FOREVER = ([-4.1] * 4, 6), 2**31 - 1


def noisy(x, key):
    return sphere(x, 1) + jax.random.normal(key)


def search(fun=rastrigin, gradient=False, max_evals=3000, **options):
    state = stepwise.init(*BOX, key=KEY, max_evals=max_evals, **options)
    return state, lambda state, **more: stepwise.run(state, fun, gradient=gradient, **more)


every_kind = pytest.mark.parametrize(
    "kind",
    [{}, {"adapt": False}, {"gradient": True}, {"fun": noisy, "stochastic": True}],
    ids=["adaptive", "published", "gradient", "stochastic"],
)


@every_kind
def test_hmc_pso_is_init_run_and_result_in_any_pieces(kind):
    state, run = search(**kind)
    whole = run(state)
    options = {"fun": rastrigin, "max_evals": 3000, **kind}
    chex.assert_trees_all_equal(
        stepwise.result(whole), fracax.hmc_pso(lower=BOX[0], upper=BOX[1], key=KEY, **options)
    )
    for _ in range(5):
        state = run(state, callback=lambda _: True)
        assert not stepwise.done(state)
        assert stepwise.result(state).status == Status.INTERRUPTED
    chex.assert_trees_all_equal(run(state), whole)


@pytest.mark.parametrize("kind", [{}, {"adapt": False}], ids=str)
def test_an_extended_search_is_an_unbroken_one(kind):
    (short, run), (long, _) = search(max_evals=400, **kind), search(**kind)
    stopped = run(short)
    assert stepwise.done(stopped)
    chex.assert_trees_all_equal(run(stepwise.extend(stopped, 3000)), run(long))
    with pytest.raises(ValueError, match="`max_evals` is 400, but this search needs at least"):
        stepwise.extend(stopped, 400)


def test_extending_a_stalled_a_finished_and_a_noisy_search():
    state, run = search(stall_evals=16)
    stalled = run(state)
    assert stepwise.result(stalled).status == Status.STALLED
    assert not stepwise.done(stepwise.extend(stalled, 9000))
    state, run = search(target=50)
    assert stepwise.done(stepwise.extend(run(state), 9000))
    state, run = search(noisy, stochastic=True, max_evals=200)
    result = stepwise.result(run(stepwise.extend(run(state), 3000)))
    assert result.nfev == 3000
    assert abs(result.fun - sphere(result.x, 1)) < 0.5


def test_history_stays_in_order_after_extending():
    state, run = search(max_evals=400, history=12)
    result = stepwise.result(run(stepwise.extend(run(state), 40_000)))
    assert (np.diff(result.history.nfev) > 0).all()
    assert result.history.nfev[np.array([0, -1])].tolist() == [8, 40_000]
    np.testing.assert_allclose(jax.vmap(rastrigin)(result.history.x), result.history.fun, atol=1e-4)


def test_ask_and_tell_take_turns_with_run():
    state, run = search(rosenbrock, gradient=True, max_evals=100)
    state = stepwise.extend(run(state), 6000)
    for _ in range(3):
        points = stepwise.ask(state)
        state = stepwise.tell(state, points, jax.vmap(rosenbrock)(points))
    np.testing.assert_allclose(stepwise.result(run(state)).x, 1, atol=1e-3)


def test_run_and_extend_under_jit_and_vmap():
    def solve(key):
        state = stepwise.run(stepwise.init(*BOX, key=key, max_evals=80), sphere)
        return stepwise.result(stepwise.run(stepwise.extend(state, 2000), sphere))

    assert (jax.jit(jax.vmap(solve))(jax.random.split(KEY, 3)).fun < 1e-10).all()


def test_callback_sees_the_search_to_its_end():
    seen = []
    result = fracax.hmc_pso(rastrigin, *BOX, key=KEY, max_evals=3000, callback=seen.append)
    assert seen[0].nit == 1
    assert (np.diff([r.nfev for r in seen]) > 0).all()
    assert (np.diff([r.fun for r in seen]) <= 0).all()
    chex.assert_trees_all_equal(seen[-1], result)


@pytest.mark.parametrize("seconds", [0, 0.05])
def test_max_seconds(seconds):
    starts = np.linspace(np.full(4, 3), 0, 20)
    result = fracax.hmc_pso(
        rastrigin, *BOX, key=KEY, population=starts, max_evals=FOREVER, max_seconds=seconds
    )
    assert (result.status, result.fun) == (Status.OUT_OF_TIME, 0)


def test_a_noisy_search_that_runs_out_of_time_is_measured():
    state, run = search(noisy, stochastic=True, max_evals=FOREVER)
    state = run(state, max_seconds=0)
    result = stepwise.result(state)
    assert (result.status, bool(stepwise.done(state))) == (Status.OUT_OF_TIME, False)
    assert abs(result.fun - sphere(result.x, 1)) < 2


@pytest.fixture
def _as_in_a_terminal():
    """A background job inherits a setting that ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_as_in_a_terminal")
@pytest.mark.parametrize("mapped", [False, True])
def test_ctrl_c_carries_the_result_and_the_state(mapped):
    calls = []

    def fun(x, centre):
        def simulate(x):
            calls.append(x)
            if len(calls) == 3:
                signal.raise_signal(signal.SIGINT)
            return np.square(x).sum(-1)

        shape = jax.ShapeDtypeStruct((), x.dtype)
        return jax.pure_callback(simulate, shape, x - centre, vmap_method="expand_dims")

    def solve(centre):
        return fracax.hmc_pso(fun, *BOX, key=KEY, args=(centre,), max_evals=FOREVER)

    centre = np.float32([1, 2] if mapped else 1)
    with pytest.raises(KeyboardInterrupt) as caught:
        (jax.vmap(solve) if mapped else solve)(centre)
    result, state = caught.value.result, caught.value.state
    assert np.all(result.status == Status.INTERRUPTED)
    assert np.all(result.nit == len(calls))
    np.testing.assert_allclose(result.fun, np.square(calls).sum(-1).min(axis=(0, -1)), rtol=1e-6)
    assert not np.any(stepwise.done(state))
    np.testing.assert_array_equal(stepwise.result(state).x, result.x)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("option", [{"max_seconds": 1}, {"callback": print}], ids=str)
def test_jit_cannot_be_watched(option):
    with pytest.raises(ValueError, match="only outside `jit`"):
        jax.jit(lambda: fracax.hmc_pso(rastrigin, *BOX, key=KEY, **option))()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: stepwise.init(*BOX, key=KEY, gradient=True),
            "`gradient`. Pass it to `stepwise.run`",
        ),
        (lambda: stepwise.init(*BOX, key=KEY, shares=2), "`stepwise.init` has no option `shares`"),
        (lambda: stepwise.run(search()[0], sphere, target=0), "Pass it to `stepwise.init`"),
        (lambda: fracax.hmc_pso(sphere, *BOX, key=KEY, maxevals=9), "Did you mean `max_evals`"),
        (lambda: fracax.hmc_pso(sphere, *BOX, key=KEY, max_seconds=-1), "not be negative"),
        (lambda: fracax.hmc_pso(sphere, *BOX, key=KEY, callback=3), "must be a function"),
        (
            lambda: stepwise.run(search()[0], sphere, constraints=jnp.sin),
            "num_constraints=0.*has 4",
        ),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_help_lists_every_option():
    whole, start, loop = (
        inspect.signature(f).parameters for f in (fracax.hmc_pso, stepwise.init, stepwise.run)
    )
    assert {*start, *loop} - {*whole} == {"state", "num_constraints", "num_equalities"}
    assert all(f"{name}:" in fracax.hmc_pso.__doc__ for name in whole)
