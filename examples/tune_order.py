"""Tunes the order and the learning rate with `hmc_pso`, beside a grid four times as large."""

import argparse
from collections.abc import Sequence

from common import data, options, report
from common.losses import autodiff, cross_entropy
from common.optimizers import FRACTIONAL

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from tqdm.auto import tqdm

import fracax
from models import mlp

# The order, and the learning rate's logarithm.
LOWER, UPPER = [0.1, -4.0], [1.9, 1.0]
HIDDEN, BATCH, POPSIZE = 32, 64, 8


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = options.new_parser(__doc__, "tune_order")
    options.add_data(parser, data.NAMES)
    add = parser.add_argument
    add("--optimizer", choices=FRACTIONAL, default="fsgd", help="to tune")
    add("--steps", type=options.count, default=200, help="of each training run")
    add("--grid", type=options.count, default=16, help="points along each side; at least 6")
    add("--searches", type=options.count, default=1, help="repeats of the search, with other keys")
    args = options.parse(parser, arguments, dataset="mnist-5k", steps=50)
    if args.grid < 6:
        parser.error("--grid must be at least 6")
    return args


def validation_loss(x: jax.Array, name: str, steps: int, seed: int, splits: tuple) -> jax.Array:
    """One training run. The order is traced like the rate, so runs `vmap` over both."""
    (images, labels), held_out = splits
    # At a constant rate, the last few batches would decide the result more than `x` does.
    rate = optax.linear_schedule(10 ** x[1], 0, steps)
    optimizer, loss = FRACTIONAL[name](rate, nu=x[0]), autodiff(cross_entropy)
    sizes, key = (images[0].size, HIDDEN, data.CLASSES), jax.random.key(seed)
    model = mlp.fit(sizes, optimizer, loss, (images, labels), key, steps, BATCH)
    return loss(model(held_out[0]), held_out[1], key)


def main(arguments: Sequence[str] | None = None) -> list[report.Row]:
    args = parse(arguments)
    train, _ = data.load(args.dataset, args.data_dir)
    cut = len(train.labels) - min(len(train.labels) // 5, 2000)
    parts = train.take(slice(cut)), train.take(slice(cut, None))
    splits = jax.device_put(tuple((part.images / np.float32(255), part.labels) for part in parts))

    def objective(x: jax.Array, splits: tuple) -> jax.Array:
        return validation_loss(x, args.optimizer, args.steps, args.seed, splits)

    points = np.stack(np.meshgrid(*np.linspace(LOWER, UPPER, args.grid).T), axis=-1)
    row_of_runs = jax.jit(jax.vmap(objective, (0, None)))
    surface = np.array([row_of_runs(row, splits) for row in tqdm(points, "grid", unit="row")])
    surface = np.nan_to_num(surface, nan=np.inf, posinf=np.inf)
    rows = [describe("grid", surface.size, points.reshape(-1, 2)[surface.argmin()], surface.min())]

    budget = surface.size // 4
    for search in range(args.searches):
        result = fracax.hmc_pso(
            objective,
            LOWER,
            UPPER,
            key=jax.random.key(args.seed + search),
            args=(splits,),
            max_evals=budget,
            popsize=POPSIZE,
            hmc=False,  # Eight batches are too few for the orbits to learn their shape.
            history=budget // POPSIZE,
            progress=True,
        )
        rows.append(describe("hmc_pso", int(result.nfev), result.x, result.fun))
    draw(args, points, surface, result)
    report.save_rows(args.output / "results.csv", rows)
    print(report.table(rows))
    return rows


def describe(search: str, runs: int, x: jax.Array, loss: jax.Array) -> report.Row:
    found = {"order": float(x[0]), "rate": 10 ** float(x[1]), "validation loss": float(loss)}
    return {"search": search, "runs": runs, **found}


def draw(
    args: argparse.Namespace, points: np.ndarray, surface: np.ndarray, result: fracax.Result
) -> None:
    figure, ax = plt.subplots(figsize=(7.5, 5), layout="constrained")
    guessing = np.log(data.CLASSES)
    ax.set_facecolor("lightgrey")
    cells = np.where(surface < 2 * guessing, np.minimum(surface, guessing), np.nan)
    mesh = ax.pcolormesh(points[..., 0], points[..., 1], cells, norm="log", cmap="viridis_r")
    figure.colorbar(mesh, label="Validation loss; grey: diverged")
    assert result.history is not None
    ax.plot(
        *np.reshape(result.history.points, (-1, 2)).T, "wo", mec="black", label="Runs of hmc_pso"
    )
    ax.plot(*result.x, "r*", markersize=15, label="Its best")
    ax.set(
        xlabel="Order",
        ylabel="First learning rate, log10",
        title=f"{args.optimizer}, {args.dataset}",
    )
    ax.legend(loc="lower left")
    report.save_figure(args.output / "map.png", figure)


if __name__ == "__main__":
    options.run_script(main)
