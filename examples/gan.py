"""Trains a GAN on MNIST, or with --compare repeats the fractional paper's comparison."""

import argparse
from collections.abc import Sequence

from common import data, options, report
from common.optimizers import BASES, FRACTIONAL, PAPER_RATE
from common.sweep import Outcome, Setting, Sweep, grid

import matplotlib.pyplot as plt
import numpy as np

from fracax.models.gan import SIDE
from models.gan import SAMPLES, Gan
from models.judge import Judge, Score

# Order 1 is plain SGD and plain Adam.
ORDERS = {"fsgd": [1.0, 1.25, 1.5, 1.9], "fadam": [1.0, 0.1, 0.3, 0.7, 0.9, 1.25, 1.5, 1.9]}
RATES = [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = options.new_parser(__doc__, "gan")
    options.add_data(parser, [name for name in data.NAMES if "mnist" in name])
    add = parser.add_argument
    add("--optimizer", choices=FRACTIONAL, default="fadam", help="of a single run")
    add("--nu", type=options.order, default=1.25, help="the order of a single run")
    add("--learning-rate", type=options.positive, default=2e-3, help="of a single run")
    add(
        "--basis",
        choices=BASES,
        help="`rms`, or with --compare `gradient`; Algorithm 1 has `parameter`",
    )
    add("--networks", choices=["convolutional", "paper"], help="--compare takes the paper's")
    add("--b1", type=options.fraction, default=0.5, help="Adam's momentum; the paper has 0.9")
    add("--minimax", action="store_true", help="Algorithm 1's generator loss, which saturates")
    add(
        "-k", "--discriminator-steps", type=options.count, default=1, help="for each generator step"
    )
    add("--steps", type=options.count, default=6000, help="of the generator")
    add("--batch-size", type=options.count, default=32, help="real images in each step")
    add("--judge-steps", type=options.count, default=3000, help="to train the scoring classifier")
    add("--compare", action="store_true", help="the paper's settings, and more orders")
    add("--runs", type=options.count, default=30, help="of each setting at the paper's rate")
    add("--tuned-runs", type=options.count, default=6, help="of each setting at its best rate")
    add("--rates", type=options.positive, nargs="+", default=RATES, help="to choose that from")
    quick = {"steps": 2000, "judge_steps": 1000, "runs": 2, "tuned_runs": 1, "rates": RATES[2::2]}
    return options.parse(parser, arguments, dataset="mnist-5k", **quick)


class Study:
    """Trains GANs on one data set, marks them, and keeps a row for each run."""

    def __init__(self, args: argparse.Namespace):
        self.args = args
        self.train, test = data.load(args.dataset, args.data_dir)
        if self.train.images.shape[1:] != (SIDE, SIDE, 1):
            shape = self.train.images.shape[1:]
            raise options.InputError(f"The GAN needs grey {SIDE}x{SIDE} images, not {shape}.")
        self.judge = Judge(self.train, test, args.judge_steps)
        self.runs: list[report.Row] = []
        real = self.train.images[:SAMPLES]
        noise = np.random.default_rng(args.seed).integers(256, size=real.shape, dtype=np.uint8)
        print(f"The classifier's test accuracy is {self.judge.accuracy:.1%}. Its marks:")
        marks = {"real": self.judge(real), "noise": self.judge(noise)}
        print(report.table([{"images": name, **mark._asdict()} for name, mark in marks.items()]))

    def sweep(self, optimizer: str) -> Sweep:
        args = self.args
        is_convolutional = args.networks != "paper" if args.networks else not args.compare
        rules = args.discriminator_steps, args.minimax, is_convolutional, args.b1
        gan = Gan(
            optimizer,
            args.basis or ("gradient" if args.compare else "rms"),
            args.batch_size,
            *rules,
        )
        return Sweep(gan, self.train.images, args.steps, is_convolutional)

    def run(self, sweep: Sweep, settings: Setting, optimizer: str) -> tuple[Outcome, np.ndarray]:
        """Also returns a `Score` for each run, as rows. That of a diverged run is NaN."""
        outcome = sweep(settings, optimizer)
        scores = []
        for *setting, samples, diverged in zip(*settings, *outcome[1:], strict=True):
            scores.append(
                dict.fromkeys(Score._fields) if diverged else self.judge(samples)._asdict()
            )
            described = {"optimizer": optimizer, **Setting(*setting)._asdict()}
            self.runs.append({**described, "diverged": diverged, **scores[-1]})
        return outcome, np.array([list(score.values()) for score in scores], float)


def train_one(study: Study) -> list[report.Row]:
    args = study.args
    setting = grid([args.nu], [args.learning_rate], [args.seed])
    outcome, _ = study.run(study.sweep(args.optimizer), setting, args.optimizer)
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5.5), layout="constrained")
    title = f"{args.optimizer}, order {args.nu}" + ", diverged" * bool(outcome.diverged[0])
    report.draw_images(left, outcome.kept[0, :100] / 255, 10, title)
    means = [part.mean() for part in np.array_split(outcome.losses[0], min(100, args.steps))]
    report.draw_curves(right, {"discriminator": means}, "Share of the run, %", "Loss")
    report.save_figure(args.output / "samples.png", figure)
    return study.runs


def compare(study: Study) -> list[report.Row]:
    """At the paper's rate, and at the rate with the least Fréchet distance on a seed of its own."""
    args, rows = study.args, []
    figure, axes = plt.subplots(4, 6, figsize=(15, 9.6), layout="constrained")
    panels = iter(axes.flat)
    for optimizer, orders in ORDERS.items():
        sweep = study.sweep(optimizer)
        for nu in orders:
            _, trials = study.run(sweep, grid([nu], args.rates, [args.seed]), optimizer)
            best = args.rates[np.nan_to_num(trials[:, -1], nan=np.inf).argmin()]
            for kind, rate, runs in [
                ("paper's", PAPER_RATE, args.runs),
                ("tuned", best, args.tuned_runs),
            ]:
                seeds = args.seed + 1 + np.arange(runs)
                outcome, scores = study.run(sweep, grid([nu], [rate], seeds), optimizer)
                setting = {"optimizer": optimizer, "order": nu, "rate": f"{rate:g} ({kind})"}
                rows.append({**setting, **summarize(scores)})
                # The runs take turns, so that 30 runs give the paper's one image each.
                samples = outcome.kept[:, :30].swapaxes(0, 1).reshape(-1, SIDE, SIDE)[:30]
                title = f"{optimizer} {nu:g}, {rows[-1]['rate']}"
                report.draw_images(next(panels), samples / 255, 6, title)
    report.save_figure(args.output / "comparison.png", figure)
    report.save_rows(args.output / "comparison.csv", rows)
    return rows


def summarize(scores: np.ndarray) -> report.Row:
    finished = scores[~np.isnan(scores[:, 0])]
    row = {"diverged": f"{len(scores) - len(finished)} of {len(scores)}"}
    for name, column, digits in zip(Score._fields, finished.T, (2, 1, 0), strict=True):
        row[name] = report.mean_and_spread(column, digits)
    return row


def main(arguments: Sequence[str] | None = None) -> list[report.Row]:
    study = Study(parse(arguments))
    rows = compare(study) if study.args.compare else train_one(study)
    report.save_rows(study.args.output / "runs.csv", study.runs)
    print(report.table(rows))
    return rows


if __name__ == "__main__":
    options.run_script(main)
