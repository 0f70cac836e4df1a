"""Between the user's parameters and the solver's vector."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, both included.

    Attributes:
        log: Search it on a log scale. With `None`, positive bounds at a ratio of 1,000 or more get
            both scales.
        integer: It is whole. In a dict of parameters it is then an `int`.
    """

    low: float
    high: float
    _: dataclasses.KW_ONLY
    log: bool | None = None
    integer: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(end, numbers.Real) for end in (self.low, self.high)):
            raise TypeError(f"{self} needs two numbers. For alternatives, use `Choice`.")
        if not self.low <= self.high:
            raise ValueError(f"{self} needs `low <= high`.")
        if self.log and not self.low > 0:
            raise ValueError(f"{self} has a log scale, so it must be positive.")


@dataclasses.dataclass(frozen=True)
class Choice:
    """One of `values`, which may be any objects and have no order."""

    values: Iterable[Any]

    def __post_init__(self) -> None:
        # A set's order can change between runs, and with it the meaning of a seed or a checkpoint.
        if isinstance(self.values, str | bytes | Set):
            raise TypeError(f"`Choice` takes a list of values, got {self.values!r}.")
        object.__setattr__(self, "values", tuple(self.values))
        if not self.values:
            raise ValueError("`Choice` needs at least one value.")


class Vector:
    """SciPy's form: `x` is an array."""

    def __init__(self, bounds: Any):
        self.options: dict[str, Any] = {}
        if hasattr(bounds, "lb"):
            self.lower, self.upper = (_unwrap(side) for side in (bounds.lb, bounds.ub))
            return
        if not isinstance(bounds, Iterable):
            raise TypeError(
                f"`bounds` must be a list of pairs, `Bounds` or a dict; got {bounds!r}."
            )
        ranges = [_as_range(f"bounds[{index}]", pair) for index, pair in enumerate(bounds)]
        self.lower, self.upper, self.options = _box(ranges)

    def encode(self, x: Any) -> np.ndarray:
        return np.atleast_1d(np.asarray(x, float))

    def decode(self, row: np.ndarray) -> Any:
        return np.array(row, float)

    decode_rows = decode

    def columns(self, row: np.ndarray) -> dict[str, Any]:
        return {f"x{index}": value for index, value in enumerate(row.tolist())}

    def describe(self) -> Any:
        return "an array"


class Named:
    """`x` is a dict."""

    def __init__(self, bounds: Mapping):
        self._choices: dict[Any, Any] = {
            name: kind.values for name, kind in bounds.items() if isinstance(kind, Choice)
        }
        self._ranges = {
            name: Range(0, len(self._choices[name]) - 1, integer=True)
            if name in self._choices
            else _as_range(f"bounds[{name!r}]", kind)
            for name, kind in bounds.items()
        }
        self.lower, self.upper, self.options = _box(list(self._ranges.values()))
        if self._choices:
            self.options["categorical"] = [name in self._choices for name in bounds]

    def encode(self, x: Any) -> np.ndarray:
        if not isinstance(x, Mapping) or x.keys() != self._ranges.keys():
            raise ValueError(f"`x0` must be a dict with the keys {list(self._ranges)}, got {x!r}.")
        return np.array([self._number(name, x[name]) for name in self._ranges], float)

    def decode(self, row: np.ndarray) -> Any:
        x = dict(zip(self._ranges, row.tolist(), strict=True))
        x |= {name: int(x[name]) for name, kind in self._ranges.items() if kind.integer}
        return x | {name: values[x[name]] for name, values in self._choices.items()}

    columns = decode

    def decode_rows(self, rows: np.ndarray) -> list:
        return [None if np.isnan(row).any() else self.decode(row) for row in rows]

    def describe(self) -> Any:
        """What must not change under a checkpoint. An object's `repr` may hold its address."""

        def label(value: Any) -> str:
            is_plain = isinstance(value, str | numbers.Number | tuple | list | None)
            return str(value) if is_plain else getattr(value, "__name__", type(value).__name__)

        return [[str(name), *map(label, self._choices.get(name, ()))] for name in self._ranges]

    def _number(self, name: Any, value: Any) -> float:
        if name not in self._choices:
            kind = self._ranges[name]
            if not (isinstance(value, numbers.Real) and kind.low <= float(value) <= kind.high):
                raise ValueError(f"`x0[{name!r}]` is {value!r}, which is not in {kind}.")
            return float(value)
        if value not in self._choices[name]:
            raise ValueError(
                f"`x0[{name!r}]` is {value!r}, which is none of {self._choices[name]}."
            )
        return self._choices[name].index(value)


Domain = Vector | Named


def _unwrap(side: Any) -> Any:
    """SciPy stores a scalar bound as an array of one, which stands for every coordinate."""
    return float(side[0]) if len(side) == 1 else np.asarray(side, float)


def _as_range(name: str, pair: Any) -> Range:
    if isinstance(pair, Range):
        return pair
    try:
        low, high = pair
        return Range(-np.inf if low is None else low, np.inf if high is None else high)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` is {pair!r}. Give a pair `(low, high)` in that order, a `Range` or, in a "
            "dict, a `Choice` of alternatives."
        ) from error


def _box(ranges: list[Range]) -> tuple[list, list, dict[str, Any]]:
    options: dict[str, Any] = {"log": [kind.log for kind in ranges]}
    if any(kind.integer for kind in ranges):
        options["integer"] = [kind.integer for kind in ranges]
    return [float(kind.low) for kind in ranges], [float(kind.high) for kind in ranges], options
