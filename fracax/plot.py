"""Pictures of a fit, and of a search that was run with `history=n`. Needs `fracax[plot]`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from fracax.solver.fit.result import FitResult
from fracax.solver.problem.arrays import as_arrays
from fracax.solver.problem.layout import Layout
from fracax.solver.search.result import History, Result

try:
    import matplotlib.pyplot as plt
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("`fracax.plot` needs matplotlib: install `fracax[plot]`.") from error

__all__ = ["animate", "convergence", "correlations", "fit", "landscape"]

_GRID, _MOST_LABELS = 200, 12


def fit(
    result: FitResult,
    model: Callable[[Any, jax.Array], Any],
    t: Any,
    y: Any,
    *,
    sigma: Any = None,
    labels: Sequence[str] = (),
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Draws the data with the fitted curve, and below them the residuals.

    Args:
        result: One fit.
        model: `model(x, t)` is the curve for the parameters `x`, at any increasing `t`.
        t: Where the data were taken.
        y: The data: a row for each `t`, with a column for each series if there are several.
        sigma: Their standard deviations, for error bars. The residuals are then in these units.
        labels: The names of the series.
        axes: Two, to draw in; by default a new figure.
    """
    _require_one_problem(result)
    order, count = np.argsort(np.asarray(t)), len(t)
    if np.shape(y)[:1] != (count,):
        raise ValueError(f"`y` has shape {np.shape(y)}, but needs a row for each of {count} `t`.")
    errors = np.broadcast_to(1.0 if sigma is None else sigma, np.shape(y))
    t, y, errors = np.asarray(t, float)[order], *(np.asarray(a)[order] for a in (y, errors))
    fine = np.union1d(t, np.linspace(t[0], t[-1], 2 * _GRID))
    curves = np.reshape(model(result.x, jnp.asarray(fine)), (len(fine), -1))
    if axes is None:
        axes = plt.subplots(2, sharex=True, height_ratios=[3, 1], layout="constrained")[1]
    top, bottom = axes
    series = zip(curves.T, y.reshape(count, -1).T, errors.reshape(count, -1).T, strict=True)
    for index, (curve, data, error) in enumerate(series):
        (line,) = top.plot(fine, curve, label=_as_text(labels[index]) if labels else None)
        style: dict[str, Any] = {"color": line.get_color(), "marker": ".", "linestyle": ""}
        top.errorbar(t, data, None if sigma is None else error, elinewidth=0.6, **style)
        bottom.plot(t, (data - curve[np.searchsorted(fine, t)]) / error, **style)
    bottom.axhline(0, color="gray", linewidth=0.8)
    bottom.set_ylabel("Residual" if sigma is None else "Residual / sigma")
    if labels:
        top.legend()
    return axes


def correlations(result: FitResult, *, ax: Axes | None = None) -> Axes:
    """Draws the correlations of a fit's parameters. One with no finite error bar stays blank."""
    _require_one_problem(result)
    ax, matrix = ax or plt.subplots(layout="constrained")[1], np.asarray(result.correlation)
    image = ax.imshow(matrix, "RdBu_r", aspect="auto", vmin=-1, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="Correlation")
    if len(matrix) <= _MOST_LABELS:
        names = list(map(_as_text, result.names))
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(np.isfinite(matrix)):
            value = matrix[row, column]
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "small"}
            ax.text(column, row, f"{value:.2f}", c="w" if abs(value) > 0.6 else "k", **style)
    return ax


def _as_text(name: str) -> str:
    return str(name).replace("$", r"\$")


def _require_one_problem(result: Result) -> None:
    if np.ndim(result.fun):
        raise ValueError("Pick one problem first: `jax.tree.map(lambda a: a[0], result)`.")


def convergence(
    result: Result, *, optimum: float = 0.0, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draws the best value against the evaluations spent, a line for each problem of a batch.

    Args:
        result: A result with a history.
        optimum: Subtracted from the values. The axis is logarithmic unless some fall below it.
        label: The lines' entry in the legend.
        ax: Where to draw; by default a new figure.
    """
    history, ax = _history(result), ax or plt.subplots()[1]
    slots = history.nfev.shape[-1]
    spent = np.asarray(history.nfev).reshape(-1, slots).T
    gaps = np.where(spent > 0, np.asarray(history.fun).reshape(-1, slots).T - optimum, np.nan)
    first, *others = ax.plot(spent, gaps, alpha=max(0.25, spent.shape[1] ** -0.5))
    plt.setp(others, color=first.get_color())
    is_positive = np.any(gaps > 0) and not np.any(gaps < 0)
    ax.set(xscale="log", yscale="log" if is_positive else "linear", xlabel="Evaluations")
    ax.set_ylabel("Best value above the optimum" if optimum else "Best value")
    if label is not None:
        first.set_label(label)
        ax.legend()
    return ax


def landscape(
    fun: Callable[..., Any],
    lower: Any,
    upper: Any,
    result: Result,
    *,
    args: tuple = (),
    ax: Axes | None = None,
) -> Axes:
    """Draws `fun` over a box of two coordinates, with all the points in the history.

    Args:
        fun: The objective.
        lower: The picture's limits, in any form that `hmc_pso` takes.
        upper: Likewise.
        result: One problem's result, with a history.
        args: Further arguments of `fun`.
        ax: Where to draw; by default a new figure.
    """
    scene = _Scene(fun, lower, upper, result, args, ax)
    scene.show(scene.frames - 1, trail=scene.frames)
    return scene.ax


def animate(
    fun: Callable[..., Any],
    lower: Any,
    upper: Any,
    result: Result,
    *,
    args: tuple = (),
    trail: int = 3,
    ax: Axes | None = None,
) -> FuncAnimation:
    """`landscape` with a frame for each snapshot, showing the last `trail` batches.

    Keep it with `.save("search.gif")`, or show `.to_jshtml()` in a notebook.
    """
    scene = _Scene(fun, lower, upper, result, args, ax)
    figure: Any = scene.ax.get_figure(root=True)
    return FuncAnimation(figure, scene.show, scene.frames, fargs=(trail,), interval=150)


def _history(result: Result) -> History:
    if result.history is None:
        raise ValueError("This result has no history. Solve with, for example, `history=100`.")
    return result.history


class _Scene:
    def __init__(
        self, fun: Callable, lower: Any, upper: Any, result: Result, args: tuple, ax: Axes | None
    ):
        history, layout = _history(result), Layout.of(result.x)
        _require_one_problem(result)
        if layout.dims != 2:
            raise ValueError(f"A landscape needs two coordinates, but `x` has {layout.dims}.")
        self.frames = int(np.sum(history.nfev > 0))
        flatten = jax.vmap(lambda x: ravel_pytree(x)[0])
        flat = history._replace(x=flatten(history.x), points=jax.vmap(flatten)(history.points))
        self.history = jax.tree.map(np.asarray, flat)

        low, high = (
            layout.flatten(name, as_arrays(name, bound))
            for name, bound in (("lower", lower), ("upper", upper))
        )
        grid = np.meshgrid(*np.linspace(low, high, _GRID).T)
        rows = jnp.stack(grid, axis=-1).reshape(-1, 2)
        values = jax.lax.map(lambda row: fun(layout.unflatten(row), *args), rows, batch_size=_GRID)
        heights = np.ma.masked_invalid(np.asarray(values, float).reshape(_GRID, _GRID))
        # Bands of equal area show the basins whatever the range of values.
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0, 1, 21)))

        self.ax = ax = ax or plt.subplots(layout="constrained")[1]
        bands = np.ma.array(np.searchsorted(levels, heights), mask=heights.mask)
        ax.pcolormesh(*grid, bands, cmap="gray", vmin=-len(levels) / 2, rasterized=True)
        style: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.4}
        self.swarm = ax.scatter([], [], 18, "tab:blue", label="Swarm", **style)
        self.orbits = ax.scatter([], [], 18, "tab:orange", label="Orbits", **style)
        self.best = ax.scatter([], [], 180, "tab:red", marker="*", label="Best", **style)
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        ax.set(xlabel="x" + layout.label(0), ylabel="x" + layout.label(1))
        ax.legend(loc="upper right")

    def show(self, frame: int, trail: int) -> list:
        history, recent = self.history, slice(max(0, frame + 1 - trail), frame + 1)
        self.swarm.set_offsets(history.points[recent][~history.on_orbit[recent]])
        self.orbits.set_offsets(history.points[recent][history.on_orbit[recent]])
        self.best.set_offsets(history.x[frame])
        self.ax.set_title(f"{history.nfev[frame]:,} evaluations, best {history.fun[frame]:.4g}")
        return [self.swarm, self.orbits, self.best]
