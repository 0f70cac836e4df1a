"""NIST's 27 certified regression problems, read from a folder of their `.dat` files."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.numpy import arctan, cos, exp, pi, sin

REACH = 10  # Each box runs from minus to plus this many times the larger start.


def _rational(above: int) -> Callable:
    return lambda b, x: jnp.polyval(b[:above][::-1], x) / (1 + x * jnp.polyval(b[above:][::-1], x))


def _cycles(b: Any, x: Any) -> Any:
    waves = [(12, b[1], b[2]), b[3:6], b[6:]]
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in waves)


def _peaks(b: Any, x: Any) -> Any:
    return b[0] * exp(-b[1] * x) + sum(
        a * exp(-(((x - c) / w) ** 2)) for a, c, w in (b[2:5], b[5:])
    )


MODELS: dict[str, Callable] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss": _peaks,
    "Hahn1": _rational(4),
    "Kirby2": _rational(3),
    "Lanczos": lambda b, x: sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": _rational(4),
}


class Problem(NamedTuple):
    name: str
    residuals: Callable
    upper: np.ndarray
    certified: np.ndarray
    stderr: np.ndarray
    sum_of_squares: float

    def is_solved(self, value: Any) -> Any:
        """To 9 digits. Lanczos1's sum, 1e-25, is itself mostly rounding."""
        return value <= self.sum_of_squares * (1 + 1e-9) + 1e-26


def read(path: Path) -> Problem:
    text = path.read_text("ascii")
    table = np.loadtxt(re.findall(r"^\s*b\d+\s*=(.*)", text, re.MULTILINE))
    y, *x = np.loadtxt(text.splitlines()[60:]).T
    y, inputs = np.log(y) if path.stem == "Nelson" else y, np.squeeze(x)
    model = MODELS.get(path.stem) or MODELS[path.stem[:-1]]
    (total,) = re.findall(r"Residual Sum of Squares:(.*)", text)
    upper = REACH * abs(table[:, :2]).max(axis=1)
    return Problem(
        path.stem, lambda b: model(b, inputs) - y, upper, table[:, 2], table[:, 3], float(total)
    )


def as_certified(name: str, b: np.ndarray, stderr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the parameters that draw the same curve, those that NIST lists."""
    b, stderr, order = b.copy(), stderr.copy(), np.arange(len(b))
    if name == "Eckerle4":
        b[:2] = abs(b[:2])
    elif name == "MGH17" and b[3] > b[4]:
        order = order[[0, 2, 1, 4, 3]]
    elif name.startswith("Lanczos"):
        order = order.reshape(3, 2)[np.argsort(b[1::2])].ravel()
    elif name.startswith("Gauss"):
        b[4::3] = abs(b[4::3])
        order[2:] = order[2:].reshape(2, 3)[np.argsort(b[3::3])].ravel()
    elif name == "ENSO":  # The months are whole, so frequencies repeat at 1.
        frequencies = (1 / b[3::3] + 0.5) % 1 - 0.5
        stderr[3::3] /= (b[3::3] * frequencies) ** 2
        b[3::3], b[5::3] = 1 / abs(frequencies), b[5::3] * np.sign(frequencies)
        order[3:] = order[3:].reshape(2, 3)[np.argsort(-b[3::3])].ravel()
    return b[order], stderr[order]
