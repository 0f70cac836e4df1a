"""The examples, run as a user would."""

import ast
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import calibrate_ode
import golomb
from benchmarks import real_problems
from golomb_encodings import PaperEncoding, SkipEncoding
from tests.examples.scripts import run


def test_quickstart(tmp_path):
    output = run("quickstart.py", folder=tmp_path).stdout
    assert float(re.search(r"([\d.]+)% test accuracy", output)[1]) >= 95
    assert "64 of 64 solved" in output
    assert (tmp_path / "output/quickstart.png").read_bytes().startswith(b"\x89PNG")


def test_process_pool(tmp_path):
    output = run("process_pool.py", folder=tmp_path).stdout
    assert "The target was reached" in output
    found = list(ast.literal_eval(re.search(r" x: (.*)", output)[1]).values())
    np.testing.assert_allclose(found, [0.3, 4], rtol=1e-2)


@pytest.mark.parametrize("name", ["Pressure", "Speed", "Heat", "Power", "NIST Misra", "The same"])
def test_real_problems(name):
    (problem,) = (value for key, value in real_problems.problems().items() if key.startswith(name))
    assert (real_problems.errors(*problem, runs=1) <= real_problems.TOLERANCE).all()


@pytest.mark.parametrize(
    ("mode", "order", "length"), [("skip", 8, 34), ("paper", 5, 11), ("skip", 2, 1)]
)
def test_golomb_finds_the_optimum(tmp_path, mode, order, length):
    process = run("golomb.py", f"--order={order}", f"--mode={mode}", folder=tmp_path)
    marks = list(map(int, process.stdout.splitlines()[-1].split()))
    assert (len(marks), marks[0], marks[-1]) == (order, 0, length)
    assert len({a - b for a, b in itertools.permutations(marks, 2)}) == order * (order - 1)
    assert "eval/s" in process.stderr


@pytest.mark.parametrize(("mode", "batch"), [("skip", golomb.POPSIZE), ("paper", 200)])
def test_order_50_is_valid_in_the_first_iteration(mode, batch):
    marks = golomb.search(50, mode, golomb.RUNS * batch, jax.random.key(0))
    assert len(marks) == 50
    assert golomb.is_golomb(marks)


def test_golomb_refuses_a_bad_order(tmp_path):
    assert "--order must be from 2" in run("golomb.py", "--order=1", folder=tmp_path).stderr


skip_marks = jax.jit(SkipEncoding(12).marks)


@given(st.lists(st.integers(0, 3), min_size=10, max_size=10))
def test_skip_encoding_matches_a_plain_search(skips):
    expected = [0]
    for skip in [*skips, 0]:
        legal = (m for m in itertools.count(expected[-1] + 1) if golomb.is_golomb([*expected, m]))
        expected.append(next(itertools.islice(legal, skip, None)))
    actual = skip_marks(jnp.array(skips, float)).tolist()
    # The bit sets hold distances below 128.
    assert [m for m in actual if m < 128] == [m for m in expected if m < 128]


def test_paper_loss_counts_repeated_distances_and_marks():
    loss = PaperEncoding(4).loss
    np.testing.assert_allclose(loss(jnp.array([0.5, -1.2, 4.9, 6])), 0.06)
    np.testing.assert_allclose(loss(jnp.array([0.0, 1, 2, 6])), 1.06)
    np.testing.assert_allclose(loss(jnp.array([0.0, 1, 6, 6])), 3.06)


def test_calibrating_an_ode(tmp_path):
    """The reference is SciPy's fit, from the rates that the literature gives."""
    fit, draws, influence = calibrate_ode.main(["--quick", f"--output={tmp_path}"])

    def pelts(years, birth, death, feeding, hares, lynx, predation):
        def field(y, t):
            return y * [birth - predation * y[1], feeding * y[0] - death]

        return scipy.integrate.odeint(field, [hares, lynx], years, rtol=1e-11).ravel()

    def scipy_fit(data):
        guess = [0.55, 0.8, 0.024, 33, 6, 0.028]
        return scipy.optimize.curve_fit(
            pelts, calibrate_ode.YEARS, data.ravel(), guess, epsfcn=1e-10, ftol=1e-12
        )

    (x, cov), errors = scipy_fit(calibrate_ode.PELTS), np.array(jax.tree.leaves(fit.stderr))
    np.testing.assert_allclose(jax.tree.leaves(fit.x), x, rtol=5e-3)
    np.testing.assert_allclose(errors, np.diag(cov) ** 0.5, rtol=2e-2)
    np.testing.assert_allclose(draws.std(axis=0), errors, rtol=0.4)
    more = np.zeros_like(calibrate_ode.PELTS)
    more[4, 1] = 0.5
    change = (
        scipy_fit(calibrate_ode.PELTS + more)[0][0] - scipy_fit(calibrate_ode.PELTS - more)[0][0]
    )
    np.testing.assert_allclose(influence[4, 1], change, rtol=5e-2)
    assert (tmp_path / "fit.png").exists()
