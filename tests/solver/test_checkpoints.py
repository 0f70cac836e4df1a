"""`stepwise.save` and `stepwise.load`."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fracax import Status, stepwise
from fracax.solver.methods import scheduler
from fracax.solver.methods.participant import Participant
from tests.solver.objectives import KEY, rastrigin, sphere


def init(lower=(-4.1, -4.1, None), upper=6, key=KEY, **options):
    return stepwise.init(lower, upper, key=key, **{"x0": [1, 1, 1], "scale": 2, **options})


def advance(state, steps):
    for _ in range(steps):
        points = stepwise.ask(state)
        state = stepwise.tell(state, points, 1e9 + np.square(points - 2).sum(axis=1))
    return state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search"


@pytest.mark.parametrize("options", [{}, {"adapt": False}, {"stochastic": True}], ids=str)
def test_ask_and_tell_resume_bit_for_bit(path, options):
    stepwise.save(path, advance(init(history=5, **options), 30))
    loaded = stepwise.load(path, init(key=jax.random.key(1), history=5, **options))
    chex.assert_trees_all_equal(advance(loaded, 30), advance(init(history=5, **options), 60))


@pytest.mark.parametrize("gradient", [False, True])
def test_run_resumes_bit_for_bit(path, gradient):
    def run(state, **options):
        return stepwise.run(state, rastrigin, gradient=gradient, **options)

    like = init(max_evals=3000)
    stepwise.save(path, run(like, callback=lambda result: result.nfev > 12))
    chex.assert_trees_all_equal(run(stepwise.load(path, like)), run(like))


def test_the_limits_of_the_template_apply(path):
    stepwise.save(path, advance(init(max_evals=80), 10))
    for options, status in [
        ({"max_evals": 80}, Status.BUDGET_SPENT),
        ({"max_evals": 40}, Status.BUDGET_SPENT),
        ({"target": 2e9}, Status.TARGET_REACHED),
        ({"max_evals": 160}, Status.RUNNING),
    ]:
        loaded = stepwise.load(path, init(**options))
        assert (stepwise.result(loaded).status, stepwise.result(loaded).nfev) == (status, 80)
    chex.assert_trees_all_equal(advance(loaded, 10), advance(init(max_evals=160), 20))


def test_a_smaller_budget_cuts_a_race_short(path):
    stepwise.save(path, advance(init(stochastic=True, max_evals=800), 92))
    result = stepwise.result(stepwise.load(path, init(stochastic=True, max_evals=760)))
    assert (result.status, result.nfev, result.success) == (Status.BUDGET_SPENT, 736, False)


def test_many_problems(path):
    def run(states):
        return jax.vmap(lambda state: stepwise.run(state, sphere))(states)

    def new(max_evals):
        return jax.vmap(lambda key: init(key=key, max_evals=max_evals))(jax.random.split(KEY, 3))

    stepwise.save(path, run(new(80)))
    chex.assert_trees_all_equal(run(stepwise.load(path, new(400))), run(new(400)))


def test_any_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/notes").write_text("mine")
    for name in ("relative.ckpt", "new/folders/søk", "folder"):
        for steps in (1, 2):
            stepwise.save(name, advance(init(), steps))
        assert stepwise.result(stepwise.load(name, init())).nit == 2
    assert (tmp_path / "folder/notes").read_text() == "mine"
    assert not list(tmp_path.rglob("*.partial"))
    with pytest.raises(FileNotFoundError, match="missing"):
        stepwise.load("missing", init())


def test_a_killed_save_leaves_the_last_one_and_needs_no_orbax(path):
    program = """
import os, sys, jax, numpy as np
from fracax import stepwise
sys.modules["orbax"] = None
state = stepwise.init([0, 0], 1, key=jax.random.key(0))
stepwise.save(sys.argv[1], state)
state = stepwise.load(sys.argv[1], state)
np.savez = lambda stream, **_: (stream.write(b"half"), stream.flush(), os._exit(9))
stepwise.save(sys.argv[1], stepwise.tell(state, stepwise.ask(state), range(6)))
"""
    assert subprocess.run([sys.executable, "-c", program, path], check=False).returncode == 9
    assert stepwise.result(stepwise.load(path, stepwise.init([0, 0], 1, key=KEY))).nit == 0


def test_damage_is_refused_or_harmless(path):
    state, like = advance(init(), 5), init()
    stepwise.save(path, state)
    whole, refusals = path.read_bytes(), []
    places = np.random.default_rng(0).integers(len(whole), size=40)
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in places]
    for damaged in (b"", b"text", whole[:-30], *flipped):
        path.write_bytes(damaged)
        try:
            chex.assert_trees_all_equal(stepwise.load(path, like), state)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 20
    assert all("is damaged" in message for message in refusals)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upper": 7}, r"`upper` was \[6. 6. 6.\] and is \[7. 7. 7.\]"),
        ({"lower": (-4.1 + 1e-9, -4.1, None)}, "`lower` was"),
        ({"popsize": 12}, "`popsize` was 8 and is 12"),
        ({"x0": [1, 1, 2]}, "`x0` or `population` was"),
        ({"lower": 0, "x0": {"a": [1, 1, 1]}}, "the shape of `x`"),
        ({"integer": [True, False, False]}, "`integer` was not given"),
        ({"num_constraints": 2}, "`num_constraints` was 0 and is 2"),
        ({"adapt": False}, "`adapt` was True and is False"),
    ],
)
def test_another_problem_is_refused(path, options, message):
    stepwise.save(path, init())
    with pytest.raises(ValueError, match=f"another problem.*{message}"):
        stepwise.load(path, init(**options))


class Oracle(Participant):
    name = "oracle"

    def applies(self):
        return True

    def init(self, context):
        return ()

    def claim(self, state, context, since_improvement):
        return jnp.inf

    def propose(self, state, context):
        return state, jnp.full((3, self.method.batch_size), 2.0)

    def update(self, state, context, evaluations, since_improvement):
        return state, context.archive


def test_a_new_participant_is_one_class_and_joins_an_old_checkpoint(path, monkeypatch):
    stepwise.save(path, advance(init(), 1))
    monkeypatch.setattr(scheduler, "ROSTER", [Oracle, *scheduler.ROSTER])
    jax.clear_caches()
    try:
        state = advance(stepwise.load(path, init()), 3)
        np.testing.assert_array_equal(stepwise.result(state).x, 2)
        stepwise.save(path, state)
    finally:
        monkeypatch.undo()
        jax.clear_caches()
    with pytest.raises(ValueError, match=r"`oracle` at revision 1.*newer fracax"):
        stepwise.load(path, init())
