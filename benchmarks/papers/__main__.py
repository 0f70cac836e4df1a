"""Regenerates the tables and pictures of `docs/papers.md`. Finished classifiers' runs are kept."""

import argparse
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from common.report import Row, mean_and_spread

import numpy as np

import bert
import gan
from benchmarks.papers import problems, training, tuning
from benchmarks.report import DOCS, publish

AGAINST_FSGD = ("AdamW", "SGD", "FSGD")


def tuned_runs(
    name: str, problem: training.Problem, methods: Iterable[str]
) -> Iterator[tuple[list[str], list[dict[str, Any]]]]:
    """For each method and order, the first cells of its row and its runs at its best rate."""
    for method in methods:
        record = tuning.Record(name, method, training.Trainer(problem, method))
        for nu in training.ORDERS if method.startswith("F") else (1.0,):
            rate = tuning.best_rate(record, nu, problem.first_rate(method, nu))
            yield [method, f"{nu:g}", f"{rate:g}"], [record(nu, rate, s) for s in tuning.SEEDS]


def percent(values: list[Any]) -> str:
    return mean_and_spread(100 * np.array(values), 1)


def rare_classes(name: str, problem: training.Problem) -> None:
    rows = []
    for cells, runs in tuned_runs(name, problem, training.OPTIMIZERS):
        recalls = [np.take(run["test"]["recalls"], problems.RARE_CLASSES).mean() for run in runs]
        rows.append([*cells, percent([run["test"]["accuracy"] for run in runs]), percent(recalls)])
    publish(name, ["Optimizer", "Order", "Rate", "Accuracy, %", "Recall of rare classes, %"], rows)


def classifiers(
    name: str, problem: training.Problem, methods: Iterable[str] = AGAINST_FSGD
) -> None:
    rows = [
        [*cells, percent([r["test"]["accuracy"] for r in runs]), f"{runs[0]['bytes'] / 1e6:,.0f}"]
        for cells, runs in tuned_runs(name, problem, methods)
    ]
    publish(name, ["Method", "Order", "Rate", "Accuracy, %", "Peak memory, MB"], rows)


def from_example(name: str, rows: list[Row], picture: str) -> None:
    publish(name, [column.capitalize() for column in rows[0]], [list(row.values()) for row in rows])
    shutil.copyfile(picture, DOCS / f"{name}.png")


def main() -> None:
    args = argparse.Namespace()
    gan_size = ["--dataset=mnist-5k", "--compare", "--steps=6000", "--runs=5", "--tuned-runs=5"]
    parts = {
        "gan": lambda name: from_example(name, gan.main(gan_size), "output/gan/comparison.png"),
        "bert": lambda name: from_example(name, bert.main([]), "output/bert/boxes.png"),
        "rare-classes": lambda name: rare_classes(name, problems.rare_classes(args.data_dir)),
        "bert-transfer": lambda name: classifiers(name, problems.bert_transfer(args.fortunes)),
        "resnet-transfer": lambda name: classifiers(name, problems.resnet_transfer(args.data_dir)),
        "resnet-from-scratch": lambda name: classifiers(
            name, problems.resnet_from_scratch(args.data_dir), [*AGAINST_FSGD, *training.LOSSES]
        ),
        "resnet-wider": lambda name: classifiers(
            name, problems.resnet_from_scratch(args.data_dir, width=32), ["AdamW"]
        ),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=parts, default=list(parts))
    add("--data-dir", type=Path, help="Fashion-MNIST's files, instead of a download")
    add("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"), help="Debian's")
    parser.parse_args(namespace=args)
    for name in args.only:
        parts[name](name)


if __name__ == "__main__":
    main()
