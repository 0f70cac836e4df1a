"""Ask/tell states that earlier releases wrote, which every release must open.

Never regenerate them. `expected.npz` holds what the release itself reported for each.
"""

import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from fracax import Status, stepwise
from fracax.solver.methods.adaptive.cma.restarts import ANYWHERE, HOP, WIDE, Plan
from fracax.solver.methods.adaptive.cma.termination import Trend
from fracax.solver.numerics.precision import enable_x64
from tests.solver.objectives import KEY

CUBE = {"lower": [-5] * 3, "upper": 5, "max_evals": 6000}
SEARCHES = {
    "wide": {"lower": [-5] * 130, "upper": 5, "max_evals": 60_000},
    "stochastic": CUBE | {"stochastic": True, "max_evals": 4000, "history": 6},
    "racing": CUBE | {"stochastic": True, "max_evals": 800},
    "pytree": {
        "lower": {"w": [[0.7, -5], [-5, -5]], "rate": None},
        "upper": 5,
        "x0": {"w": [[1, 1], [1, 1]], "rate": 0},
        "scale": 1,
        "num_constraints": 1,
        "num_equalities": 1,
        "history": 8,
        "max_evals": 20_000,
    },
    "restarted": CUBE,
    "stopped": CUBE | {"max_evals": 240, "history": 8},
    "float64": CUBE,
    "swarm": CUBE | {"hmc": False},
    "published": CUBE | {"adapt": False, "popsize": 10, "leapfrog_steps": 6},
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name in ("stepwise-1", "stepwise-1-more", "stepwise-2"):
        archive = Path(__file__).parent.parent / f"stored/{name}.tar.xz"
        shutil.unpack_archive(archive, folder, filter="data")
    return folder


def load(stored, name, **changes):
    return stepwise.load(stored / name, stepwise.init(key=KEY, **SEARCHES[name] | changes))


def advance(state, name):
    points = stepwise.ask(state)
    rows = np.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(points)], axis=1)
    values = (rows - 2) ** 2 @ np.logspace(0, 3, rows.shape[1])
    if SEARCHES[name].get("stochastic"):
        values += np.random.default_rng(stepwise.result(state).nit).normal(size=len(rows))
    more = {"constraints": rows[:, 0] - 1, "equalities": rows[:, 1] - rows[:, 2]}
    return stepwise.tell(state, points, values, **(more if name == "pytree" else {}))


@pytest.mark.parametrize("name", SEARCHES)
def test_it_opens_whole_and_goes_on(stored, name):
    state, expected = load(stored, name), np.load(stored / "expected.npz")
    for part, tree in {"result": stepwise.result(state), "asked": stepwise.ask(state)}.items():
        for path, leaf in jax.tree.leaves_with_path(tree):
            if (label := jax.tree_util.keystr(path)) not in (".success", ".hits", "._convergence"):
                np.testing.assert_allclose(leaf, expected[f"{name} {part}{label}"], rtol=1e-7)
    for _ in range(100):
        state = state if stepwise.done(state) else advance(state, name)
    if name == "racing":  # A race draws no random numbers, so it ends as it did in the release.
        np.testing.assert_allclose(stepwise.result(state).fun, expected["racing later"], rtol=1e-4)
    elif name not in ("stochastic", "stopped", "restarted"):
        assert stepwise.result(state).fun < expected[f"{name} result.fun"]


@pytest.mark.parametrize("name", ["wide", "pytree", "restarted", "published"])
def test_all_that_was_learned_is_kept(stored, name):
    """Each stored array of the search must turn up in the new state, under whatever name."""
    with enable_x64(True), ocp.PyTreeCheckpointer() as checkpointer:
        paths = checkpointer.metadata(stored / name).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), paths)
        old = checkpointer.restore(stored / name, restore_args=as_numpy)["solver"]["search"]
    old = {part: arrays for part, arrays in old.items() if part not in ("draws", "turns")}
    search = load(stored, name).search
    new = jax.tree.leaves((search.seats, search.archive))
    if name != "published":
        run, plan = search.seats["cma"].state.run, old.pop("plan")
        np.testing.assert_equal(Trend(*run.trend)._asdict(), old["run"].pop("watch"))
        kind = WIDE if plan.pop("is_wide") else HOP if plan["is_hop"] else ANYWHERE
        del plan["is_hop"]
        assert Plan(*run.plan) == Plan(kind=kind, batches_per_update=plan.pop("width"), **plan)
    for path, array in jax.tree.leaves_with_path(old):
        match = next((i for i, leaf in enumerate(new) if np.array_equal(leaf, array)), None)
        assert match is not None, jax.tree_util.keystr(path)
        del new[match]


def test_the_learned_distribution_is_used(stored):
    """A search that had forgotten it would need some 70 batches to get this far."""
    state = load(stored, "float64")
    for _ in range(20):
        state = advance(state, "float64")
    assert stepwise.result(state).fun < 1e-3


@pytest.mark.parametrize("adapt", [True, False])
def test_integers_and_constraints(stored, adapt):
    options = {"integer": [True, False], "num_constraints": 1, "history": 2, "max_evals": 4000}
    like = stepwise.init([-5, -5], 5, key=KEY, adapt=adapt, **options)
    state = stepwise.load(stored / f"adapt={adapt}", like)
    assert stepwise.result(state).nit == 5
    while not stepwise.done(state):
        x = stepwise.ask(state)
        state = stepwise.tell(state, x, ((x - 2) ** 2).sum(1), constraints=x[:, 1] - 1)
    np.testing.assert_allclose(stepwise.result(state).x, [2, 1], atol=0.01)


def test_the_template_is_checked_and_its_budget_applies(stored):
    assert stepwise.result(load(stored, "stopped")).status == Status.BUDGET_SPENT
    assert not stepwise.done(load(stored, "stopped", max_evals=480))
    for change in ({"upper": 6}, {"popsize": 12}, {"stochastic": True}, {"history": 3}):
        with pytest.raises(ValueError, match=f"another problem.*`{next(iter(change))}` was"):
            load(stored, "stopped", **change)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("constrained", {"num_constraints": 1, "num_equalities": 1}),
        ("plain", {}),
        ("published", {"adapt": False}),
        ("stochastic", {"stochastic": True}),
    ],
)
def test_format_2(stored, name, options):
    """Between them they hold every participant."""
    path = stored / f"2-{name}.npz"
    like = stepwise.init(**CUBE, key=KEY, history=3, **options)
    stepwise.save(stored / "again.npz", stepwise.load(path, like))
    with np.load(path) as old, np.load(stored / "again.npz") as new:
        assert old["counters.nit"] > 3
        for array in old:
            if not array.startswith(("description", "setup.", "status")):
                np.testing.assert_array_equal(new[array], old[array], array)


def test_saving_to_the_same_path_upgrades_it(stored, tmp_path):
    shutil.copytree(stored / "pytree", tmp_path / "pytree")
    state = advance(load(tmp_path, "pytree"), "pytree")
    stepwise.save(tmp_path / "pytree", state)
    chex.assert_trees_all_equal(load(tmp_path, "pytree"), state)
