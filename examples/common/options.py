"""Command-line options, and errors that the user can put right."""

import argparse
import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn


class InputError(Exception):
    """A script prints its message without a traceback."""


@contextlib.contextmanager
def as_input_error() -> Iterator[None]:
    """Around the reading of a user's files."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(str(error)) from error


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to below 1")
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**30:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 2**30")
    return int(text)


def order(text: str) -> float:
    if not 0 < float(text) < 2:
        raise argparse.ArgumentTypeError(f"the order {text} is not strictly between 0 and 2")
    return float(text)


def new_parser(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="smaller defaults, and no download")
    parser.add_argument("--output", type=Path, default=Path("output", name), help="for results")
    parser.add_argument("--seed", type=seed, default=0, help="of all random numbers")
    return parser


def add_data(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    parser.add_argument("--dataset", choices=names, default=names[0], help="the images")
    parser.add_argument("--data-dir", type=Path, help="the official files, instead of a download")


def parse(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, **quick: Any
) -> argparse.Namespace:
    """`--quick` changes defaults only, so that an option given beside it still counts."""
    if parser.parse_args(arguments).quick:
        parser.set_defaults(**quick)
    return parser.parse_args(arguments)


def run_script(main: Callable[[], object]) -> NoReturn:
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
    sys.exit()
