"""What the pictures contain."""

import jax
import jax.numpy as jnp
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


def test_a_fit_its_residuals_and_its_correlations():
    t = np.array([3.0, 0, 2, 1, 4])
    y = np.stack([2 * t + 1, 1 - 2 * t], axis=1) + np.random.default_rng(0).normal(0, 0.1, (5, 2))
    y[:, 1] += t

    def model(p, t):
        return jnp.stack([p["$lope"] * t + p["start"], p["start"] - p["$lope"] * t / 2], axis=1)

    box = {"$lope": 5, "start": 5}
    result = fracax.least_squares(lambda p: model(p, t) - y, -5, box, key=KEY, max_evals=100)
    top, bottom = fracax.plot.fit(result, model, t, y, sigma=0.1, labels=["up", "down"])
    expected = (y - model(result.x, t))[np.argsort(t), 1] / 0.1
    np.testing.assert_allclose(bottom.lines[1].get_ydata(), expected, atol=1e-4)
    assert [text.get_text() for text in top.get_legend().texts] == ["up", "down"]
    ax = fracax.plot.correlations(result)
    design = np.c_[np.r_[t, -t / 2], np.ones(10)]
    cov = np.linalg.inv(design.T @ design)
    assert ax.texts[1].get_text() == f"{cov[0, 1] / (cov[0, 0] * cov[1, 1]) ** 0.5:.2f}"
    ax.figure.canvas.draw()
