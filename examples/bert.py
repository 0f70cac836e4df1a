"""Compares fractional optimizers on a new BERT as the paper does, or with --text continues the
training of a pretrained BERT on your own text."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from common import options, report, text
from common.optimizers import BASES, FRACTIONAL

import bert_comparison
import bert_pretrained


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = options.new_parser(__doc__, "bert")
    add = parser.add_argument
    add("--steps", type=options.count, default=100, help="of each run")
    add("--basis", choices=BASES, default="gradient", help="of the fractional factor")
    add("--encoding", default="utf-8-sig", help="of the text; the default is UTF-8")

    add = parser.add_argument_group("the comparison").add_argument
    add("--dialogue", type=Path, default=text.DIALOGUE, help="its text")
    add("--size", choices=bert_comparison.SIZES, default="small", help="of the model")
    add("--optimizers", choices=FRACTIONAL, nargs="+", default=list(FRACTIONAL), help="to compare")
    add("--orders", type=options.order, nargs="+", default=bert_comparison.ORDERS, help="likewise")
    add(
        "--rates",
        type=options.positive,
        nargs="*",
        default=bert_comparison.RATES,
        help="to tune on",
    )
    add("--seeds", type=options.count, default=3, help="for each setting")

    add = parser.add_argument_group("your own text").add_argument
    add("--text", type=Path, help="a plain text file; its last tenth is held out")
    add("--model", default="google-bert/bert-base-uncased", help="a Hugging Face name, or a folder")
    add("--optimizer", choices=FRACTIONAL, default="fadamw", help="to train with")
    add("--nu", type=options.order, default=1.35, help="its order")
    add("--learning-rate", type=options.positive, default=2e-5, help="the peak of its schedule")
    add("--batch-size", type=options.count, default=8, help="pairs of sentences")
    add("--length", type=options.count, default=64, help="tokens in a pair")
    return options.parse(parser, arguments, steps=30, size="tiny", rates=[], seeds=1)


def main(arguments: Sequence[str] | None = None) -> list[report.Row]:
    args = parse(arguments)
    rows = bert_comparison.run(args) if args.text is None else bert_pretrained.run(args)
    print(report.table(rows))
    return rows


if __name__ == "__main__":
    options.run_script(main)
