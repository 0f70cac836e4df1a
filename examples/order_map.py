"""Maps the loss by order and rate on a grid, beside searches with a quarter of its runs."""

import argparse
from collections.abc import Sequence

from common import data, options, order_task, report

import jax
import matplotlib.pyplot as plt
import numpy as np
from tqdm.auto import tqdm

import fracax


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = order_task.new_parser(__doc__, "order_map")
    add = parser.add_argument
    add("--grid", type=options.count, default=16, help="points along each side; at least 6")
    add("--searches", type=options.count, default=1, help="repeats of the search, with other seeds")
    args = options.parse(parser, arguments, dataset="mnist-5k", steps=50)
    if args.grid < 6:
        parser.error("--grid must be at least 6")
    return args


def main(arguments: Sequence[str] | None = None) -> list[report.Row]:
    args = parse(arguments)
    loss, (order, rate) = order_task.validation_loss(args), order_task.BOUNDS.values()
    orders, rates = np.meshgrid(
        np.linspace(order.low, order.high, args.grid), np.geomspace(rate.low, rate.high, args.grid)
    )
    grid = [{"order": row, "rate": same} for row, same in zip(orders, rates, strict=True)]
    surface = np.array([jax.vmap(loss)(row) for row in tqdm(grid, "grid", unit="row")])
    surface = np.nan_to_num(surface, nan=np.inf, posinf=np.inf)
    best = {"order": orders.flat[surface.argmin()], "rate": rates.flat[surface.argmin()]}
    rows = [describe("grid", surface.size, best, surface.min())]

    for seed in tqdm(range(args.seed, args.seed + args.searches), "searches"):
        result = fracax.minimize(loss, order_task.BOUNDS, max_evals=surface.size // 4, seed=seed)
        rows.append(describe("minimize", int(result.nfev), result.x, float(result.fun)))
    draw(args, (orders, rates, surface), result)
    report.save_rows(args.output / "results.csv", rows)
    print(report.table(rows))
    return rows


def describe(search: str, runs: int, x: dict, loss: float) -> report.Row:
    found = {name: float(value) for name, value in x.items()}
    return {"search": search, "runs": runs, **found, "validation loss": float(loss)}


def draw(args: argparse.Namespace, grid: tuple, result: fracax.StudyResult) -> None:
    figure, ax = plt.subplots(figsize=(7.5, 5), layout="constrained")
    (orders, rates, surface), guessing = grid, np.log(data.CLASSES)
    ax.set_facecolor("lightgrey")
    cells = np.where(surface < 2 * guessing, np.minimum(surface, guessing), np.nan)
    mesh = ax.pcolormesh(orders, np.log10(rates), cells, norm="log", cmap="viridis_r")
    figure.colorbar(mesh, label="Validation loss; grey: diverged")
    runs = np.array([(row["order"], np.log10(row["rate"])) for row in result.evaluations])
    ax.plot(*runs.T, "wo", mec="black", label="Runs of minimize")
    ax.plot(result.x["order"], np.log10(result.x["rate"]), "r*", markersize=15, label="Its best")
    ax.set(
        xlabel="Order",
        ylabel="First learning rate, log10",
        title=f"{args.optimizer}, {args.dataset}",
    )
    ax.legend(loc="lower left")
    report.save_figure(args.output / "map.png", figure)


if __name__ == "__main__":
    options.run_script(main)
