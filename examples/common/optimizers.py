"""The seven optimizers of the fractional paper, by name."""

import functools
from collections.abc import Callable

import optax

import fracax

# Each takes a learning rate, an order and a `basis`.
FRACTIONAL: dict[str, Callable[..., optax.GradientTransformation]] = {
    "fsgd": fracax.fsgd,
    "fsgdm": functools.partial(fracax.fsgd, momentum=0.9),
    "fadam": fracax.fadam,
    "fadamw": fracax.fadamw,
    "fadan": fracax.fadan,
    "frmsprop": fracax.frmsprop,
    "fadadelta": fracax.fadadelta,
}
PAPER_RATE = 1e-3
BASES = ("gradient", "rms", "parameter", "step")
