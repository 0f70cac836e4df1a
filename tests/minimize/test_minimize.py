"""`minimize` in one process."""

import math
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from fracax import Choice, Range, Status, minimize

BOX = [(-5, 5)] * 3


def bowl(x):
    return np.sum((x - 1) ** 2)


@pytest.mark.parametrize(
    "bounds", [BOX, np.array(BOX), optimize.Bounds([-5] * 3, 5), [Range(-5, 5)] * 3]
)
def test_scipys_bounds(bounds):
    def fun(x, offset):
        assert (type(x), x.dtype, x.shape) == (np.ndarray, np.float64, (3,))
        x -= 1  # It may change its argument.
        return offset + np.sum(x**2)

    result = minimize(fun, bounds, args=(1e6,))
    np.testing.assert_allclose(result.x, 1, atol=1e-3)
    assert (result.success, result.nfev, type(result.fun)) == (True, 3000, float)


def test_a_dict_has_plain_values_and_the_chosen_objects():
    best = object()
    bounds = {
        "rate": (1e-6, 1),
        "fun": Range(1, 9, integer=True),
        "kind": Choice(["a", best, None]),
    }

    def fun(x):
        assert [type(x["rate"]), type(x["fun"])] == [float, int]
        return math.log10(x["rate"] / 1e-4) ** 2 + abs(x["fun"] - 3) + (x["kind"] is not best)

    x0 = {"kind": None, "rate": 0.003, "fun": 9}
    result = minimize(fun, bounds, x0=x0, max_evals=60)
    assert result.x == {"rate": pytest.approx(1e-4, rel=0.1), "fun": 3, "kind": best}
    assert result.evaluations[0] == x0 | {"fun_": fun(x0)}
    table = pd.DataFrame(result.evaluations)
    assert (table.shape, table["fun_"].min()) == ((60, 4), result.fun)


def test_a_short_budget_finds_branins_minimum():
    def branin(x):
        ridge = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
        return ridge**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10

    values = [minimize(branin, [(-5, 10), (0, 15)], max_evals=40, seed=s).fun for s in range(7)]
    assert np.median(values) < 0.397887 + 0.02


@pytest.mark.parametrize("size", [3, 30])
def test_no_point_comes_twice(size):
    seen = []
    bounds = {
        "a": Range(1, size, integer=True),
        "b": Choice(["x", "y"]),
        "c": Range(1, size, integer=True),
    }
    result = minimize(
        lambda x: seen.append(tuple(x.values())) or x["a"] + x["c"], bounds, max_evals=400
    )
    assert len(seen) == len(set(seen)) == result.nfev == min(400, 2 * size**2)
    assert result.fun == 2
    assert result.success or size == 30


def test_failed_points():
    result = minimize(
        lambda x: None if x[0] > 2 else np.nan if x[1] < 0 else bowl(x), BOX, max_evals=500
    )
    assert result.fun < 1e-6
    assert any(math.isnan(row["fun"]) for row in result.evaluations)
    assert minimize(lambda x: None, BOX, max_evals=20).status == Status.NO_FINITE_VALUE


@pytest.mark.parametrize(
    "options",
    [
        {
            "constraints": lambda x: x[0] ** 2 + x[1] ** 2 - 1,
            "equalities": lambda x: x[2] - x[0] - 1,
        },
        {
            "constraints": [
                optimize.NonlinearConstraint(lambda x: x[0] ** 2 + x[1] ** 2, -np.inf, 1),
                optimize.LinearConstraint([[-1, 0, 1]], 1, 1),
            ]
        },
        {
            "constraints": (
                {"type": "ineq", "fun": lambda x, r: r - x[0] ** 2 - x[1] ** 2, "args": (1,)},
                {"type": "eq", "fun": lambda x: x[2] - x[0] - 1},
            )
        },
    ],
    ids=["functions", "objects", "dicts"],
)
def test_constraints_agree_with_slsqp(options):
    rules = [
        optimize.NonlinearConstraint(lambda x: x[0] ** 2 + x[1] ** 2, 0, 1),
        optimize.LinearConstraint([-1, 0, 1], 1, 1),
    ]
    reference = optimize.minimize(bowl, [0.1, 0.1, 0], method="SLSQP", constraints=rules, tol=1e-12)
    result = minimize(bowl, BOX, max_evals=600, **options)
    assert result.violation == 0
    np.testing.assert_allclose(result.x, reference.x, atol=1e-3)


def test_ways_to_stop(capsys):
    result = minimize(bowl, BOX, target=0.5, progress=True)
    assert result.status == Status.TARGET_REACHED
    assert [row["fun"] <= 0.5 for row in result.evaluations].index(True) == result.nfev - 1
    assert "best=" in capsys.readouterr().err
    result = minimize(bowl, BOX, callback=lambda now: now.nfev == 13)
    assert (result.status, result.nfev) == (Status.INTERRUPTED, 13)
    result = minimize(lambda x: 1.0, BOX, stall_evals=30)
    assert (result.status, result.nfev, result.success) == (Status.STALLED, 31, False)
    result = minimize(lambda x: time.sleep(0.01) or bowl(x), BOX, max_seconds=0.05)
    assert (result.status, result.nfev <= 6) == (Status.OUT_OF_TIME, True)
    assert minimize(bowl, BOX, max_evals=1, x0=[1, 1, 1]).fun == 0


@pytest.mark.parametrize("options", [{"max_evals": 150}, {"max_evals": 10**6, "max_seconds": 0.5}])
def test_noise_is_measured_afresh(options):
    rng = np.random.default_rng(0)
    result = minimize(lambda x: bowl(x) + rng.normal(), BOX, stochastic=True, **options)
    assert result.nfev == len(result.evaluations) <= options["max_evals"]
    assert result.fun == pytest.approx(bowl(result.x), abs=1.2)
    assert bowl(result.x) < 2 or "max_seconds" in options


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_keeps_all_that_was_learned(error, tmp_path):
    seen = []

    def fun(x, fails_at):
        if len(seen) == fails_at:
            raise error(x.tolist())
        seen.append(x.tolist())
        return bowl(x)

    with pytest.raises(error) as caught:
        minimize(fun, BOX, args=(75,), max_evals=150, checkpoint=tmp_path)
    assert caught.value.result.nfev == 75
    assert (
        error is KeyboardInterrupt
        or repr(np.array(caught.value.args[0])) in caught.value.__notes__[0]
    )
    result = minimize(fun, BOX, args=(-1,), max_evals=150, checkpoint=tmp_path)
    assert len(seen) == 150
    assert result.evaluations == minimize(bowl, BOX, max_evals=150).evaluations


def test_a_checkpoint_takes_a_new_budget_but_no_other_problem(tmp_path):
    bounds = {"a": (0, 1), "b": Choice(["x", "y"])}
    for budget in (10, 10, 25):
        assert (
            minimize(lambda x: x["a"], bounds, max_evals=budget, checkpoint=tmp_path).nfev == budget
        )
    assert minimize(lambda x: 0, bounds, max_evals=26, checkpoint=tmp_path, at_once=20).nfev == 26
    for change in ({"b": Choice(["y", "x"])}, {"a": (0, 2)}):
        with pytest.raises(ValueError, match="another problem"):
            minimize(lambda x: x["a"], bounds | change, checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimize(bowl, {"a": ["x", "y"]}), r"bounds\['a'\].*`Choice`"),
        (lambda: minimize(bowl, [(1, 0)]), r"bounds\[0\].*in that order"),
        (lambda: minimize(bowl, []), "nothing to search"),
        (lambda: minimize(bowl, [(0, None)]), "missing, or infinite"),
        (lambda: minimize(bowl, {"a": (0, 1)}, x0={"a": 2}), r"x0\['a'\]"),
        (lambda: minimize(bowl, {"a": (0, 1)}, integer=True), "Use `Range`"),
        (lambda: minimize(lambda x: x, BOX), "one number"),
        (lambda: minimize(lambda x: "1", BOX), "real numbers"),
        (lambda: minimize(bowl, BOX, constraints=lambda x: x[0] < 1), "booleans"),
        (lambda: minimize(bowl, BOX, workers=0), "at least 1"),
        (lambda: Range(0, 1, log=True), "positive"),
        (lambda: Choice("abc"), "a list"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_stored_checkpoint_opens(tmp_path):
    """It was killed in its 13th evaluation, and all but the first are only in the journal."""
    archive = Path(__file__).parent.parent / "stored/minimize-2.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    bounds = {"a": (1e-4, 1), "b": Choice(["x", "y"])}
    result = minimize(lambda x: 5, bounds, max_evals=14, checkpoint=tmp_path / "minimize-2")
    values = [row["a"] + (row["b"] == "x") for row in result.evaluations[:12]]
    assert [row["fun"] for row in result.evaluations] == [*values, 5, 5]
    assert result.fun == min(values)
