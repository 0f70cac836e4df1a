"""Tables and pictures of results."""

import csv
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tabulate import tabulate

Row = dict[str, Any]


def table(rows: Sequence[Row]) -> str:
    return tabulate(rows, headers="keys", tablefmt="github", floatfmt=".3g", missingval="")


def mean_and_spread(values: Sequence[Any] | np.ndarray, digits: int) -> str:
    """The mean and the standard deviation, as far as there are values for them."""
    if len(values) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def save_rows(path: Path, rows: Sequence[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    print(f"Saved {path}")


def save_figure(path: Path, figure: Figure) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    plt.close(figure)
    print(f"Saved {path}")


def save_model(output: Path, *parts: Any) -> Path:
    """In a new folder each time: an earlier model may have taken hours."""
    folder = next(f for n in itertools.count(1) if not (f := output / f"model-{n}").exists())
    for part in parts:
        part.save_pretrained(folder)
    print(f"Saved {folder}")
    return folder


def draw_curves(ax: Axes, curves: Mapping[str, Any], xlabel: str, ylabel: str) -> None:
    """One line for each name, counted from 1."""
    for index, (name, values) in enumerate(curves.items()):
        style = ("-", "--")[index // 10 % 2] + ("o" if len(values) < 25 else "")
        ax.plot(np.arange(1, len(values) + 1), values, style, label=name, markersize=3)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(fontsize="small")


def draw_images(ax: Axes, images: np.ndarray, columns: int, title: str) -> None:
    """A grid of grey images with values from 0 to 1."""
    count, height, width = images.shape[:3]
    cells = np.zeros((-(-count // columns) * columns, height, width))
    cells[:count] = np.nan_to_num(images.reshape(count, height, width))
    sheet = cells.reshape(-1, columns, height, width).swapaxes(1, 2).reshape(-1, columns * width)
    ax.imshow(sheet, cmap="gray", vmin=0, vmax=1)
    ax.set_title(title, fontsize="medium")
    ax.axis("off")
