"""What the pictures contain."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

import fracax
import fracax.plot
from tests.solver.objectives import KEY, sphere

plt.switch_backend("Agg")
LOWER = {"a": -3, "b": -1}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def bowl(x):
    return x["a"] ** 2 + (x["b"] - 1) ** 2


def solve(key=KEY, history=30):
    return fracax.hmc_pso(bowl, LOWER, 3, key=key, target=1e-4, history=history)


def test_convergence_has_a_line_for_each_problem():
    results = jax.vmap(solve)(jax.random.split(KEY, 3))
    ax = fracax.plot.convergence(results, label="bowl")
    ends = [np.nanmin(line.get_ydata()) for line in ax.lines]
    np.testing.assert_array_equal(ends, results.fun)
    assert ax.get_yscale() == "log"
    assert [text.get_text() for text in ax.get_legend().texts] == ["bowl"]
    assert fracax.plot.convergence(solve(), optimum=1.0).get_yscale() == "linear"


def test_landscape_shows_the_points_over_the_function():
    result = solve()
    heights, swarm, orbits, best = fracax.plot.landscape(bowl, LOWER, 3, result).collections
    shown = len(swarm.get_offsets()) + len(orbits.get_offsets())
    assert shown == np.isfinite(result.history.points["a"]).sum()
    np.testing.assert_array_equal(best.get_offsets(), [[result.x["a"], result.x["b"]]])
    assert heights.get_array()[100, 100] < heights.get_array()[0, 100] < heights.get_array()[0, 0]


def test_animation_has_a_frame_for_each_snapshot(tmp_path):
    result = solve()
    fracax.plot.animate(bowl, LOWER, 3, result).save(tmp_path / "search.gif", writer="pillow")
    with Image.open(tmp_path / "search.gif") as image:
        assert image.n_frames == np.sum(result.history.nfev > 0)


def test_unsuitable_results_are_named():
    with pytest.raises(ValueError, match="history=100"):
        fracax.plot.convergence(solve(history=0))
    with pytest.raises(ValueError, match="one problem"):
        fracax.plot.landscape(bowl, LOWER, 3, jax.vmap(solve)(jax.random.split(KEY, 3)))
    with pytest.raises(ValueError, match="two coordinates"):
        fracax.plot.landscape(sphere, 0, 1, fracax.hmc_pso(sphere, [0] * 3, 1, key=KEY, history=2))
