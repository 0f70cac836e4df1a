"""The paper's BERT experiment: how far each optimizer and order fits one batch of six pairs."""

import argparse
import dataclasses
from typing import Any

from common import report, text
from common.optimizers import FRACTIONAL, PAPER_RATE
from common.sweep import Outcome, Setting, Sweep, grid

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from flax import nnx
from matplotlib.axes import Axes

from fracax.models import Bert, BertConfig
from models.pretraining import Batch, losses

# Width, layers and heads.
SIZES = {"tiny": (32, 1, 2), "small": (64, 2, 4), "paper": (768, 6, 12)}
ORDERS = [0.3, 0.65, 1.0, 1.25, 1.5, 1.7, 1.9]
RATES = [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0]
PAIRS, LENGTH = 6, 32


@dataclasses.dataclass(frozen=True)
class Memorize:
    """An `Experiment` on one batch. It keeps the final loss."""

    config: BertConfig
    optimizer: str
    basis: str

    def init(self, setting: Setting, key: jax.Array) -> tuple:
        model = Bert(self.config, pretraining=True, rngs=nnx.Rngs(key))
        return model, self._optimizer(setting).init(model)

    def step(self, state: tuple, setting: Setting, key: jax.Array, batch: Batch) -> tuple:
        model, moments = state
        loss, gradient = jax.value_and_grad(lambda model: sum(losses(model, batch)))(model)
        updates, moments = self._optimizer(setting).update(gradient, moments, model)
        return (optax.apply_updates(model, updates), moments), loss

    def evaluate(self, state: tuple, batch: Batch) -> Any:
        return sum(losses(state[0], batch))

    def _optimizer(self, setting: Setting) -> optax.GradientTransformation:
        return FRACTIONAL[self.optimizer](setting.learning_rate, setting.nu, basis=self.basis)


def final_losses(outcome: Outcome) -> np.ndarray:
    return np.where(outcome.diverged | ~np.isfinite(outcome.kept), np.inf, outcome.kept)


def run(args: argparse.Namespace) -> list[report.Row]:
    """Rates are chosen on a seed of their own. A cell of the table is the median final loss."""
    sentences = text.read_sentences(args.dialogue, args.encoding)
    pairs = text.Pairs(sentences, text.WordTokenizer(sentences), LENGTH)
    batch = pairs.batch(np.random.default_rng(args.seed), PAIRS)
    width, layers, heads = SIZES[args.size]
    config = BertConfig(pairs.vocabulary, width, layers, heads, 4 * width, LENGTH)
    print(f"BERT with {layers} layer(s) of width {width}, {args.steps} steps, {args.seeds} seed(s)")

    kinds = ["paper's", "tuned"] if args.rates else ["paper's"]
    figure, axes = plt.subplots(len(kinds), figsize=(13, 4.5 * len(kinds)), layout="constrained")
    rows, runs, shape = [], [], (len(args.orders), -1)
    for column, name in enumerate(args.optimizers):
        sweep = Sweep(Memorize(config, name, args.basis), batch, args.steps)
        for kind, ax in zip(kinds, np.ravel(axes), strict=True):
            settings = grid(args.orders, [PAPER_RATE], args.seed + 1 + np.arange(args.seeds))
            if kind == "tuned":
                trials = final_losses(sweep(grid(args.orders, args.rates, [args.seed]), name))
                best = np.take(args.rates, trials.reshape(shape).argmin(axis=1))
                settings = settings._replace(learning_rate=best.repeat(args.seeds))
            outcome = sweep(settings, name)
            finals, row = final_losses(outcome), {"rate": kind, "optimizer": name}
            for nu, seeds in zip(args.orders, finals.reshape(shape), strict=True):
                row[f"{nu:g}"] = describe(seeds)
            rows.append(row)
            runs += [
                {
                    "rate": kind,
                    "optimizer": name,
                    **Setting(*setting)._asdict(),
                    "loss": describe([loss]),
                }
                for *setting, loss in zip(*settings, finals, strict=True)
            ]
            draw_boxes(ax, column, outcome, args.orders)
            ax.set_xticks(range(column + 1), args.optimizers[: column + 1])
            ax.set(
                title=f"At the {kind} learning rate",
                ylabel="Loss at every tenth step",
                yscale="log",
            )
    report.save_figure(args.output / "boxes.png", figure)
    report.save_rows(args.output / "runs.csv", runs)
    return sorted(rows, key=lambda row: row["rate"])


def describe(finals: Any) -> str:
    diverged = int(np.isinf(finals).sum())
    if diverged == len(finals):
        return "diverged"
    return f"{np.median(finals):.2g}" + f" ({diverged} diverged)" * bool(diverged)


def draw_boxes(ax: Axes, column: int, outcome: Outcome, orders: list[float]) -> None:
    """The paper's plot: a box for each order, of the losses along the runs that did not diverge."""
    step, colours = 0.84 / len(orders), plt.get_cmap("coolwarm")
    curves = outcome.losses[:, ::-10].reshape(len(orders), len(outcome.losses) // len(orders), -1)
    for index, (nu, diverged) in enumerate(
        zip(orders, outcome.diverged.reshape(curves.shape[:2]), strict=True)
    ):
        ax.boxplot(
            np.maximum(curves[index][~diverged].ravel(), 1e-7),
            positions=[column + step * (index - (len(orders) - 1) / 2)],
            widths=0.8 * step,
            whis=(0, 100),
            patch_artist=True,
            boxprops={"facecolor": colours(nu / 2)},
            medianprops={"color": "black"},
            manage_ticks=False,
            label=None if column else f"{nu:g}",
        )
    ax.legend(title="Order", loc="upper left", bbox_to_anchor=(1, 1))
