"""What a worker does with one point. It imports nothing of JAX, so that workers start quickly."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def evaluate(
    fun: Callable, rules: list, x: Any, args: tuple, number: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value, the inequalities and the equalities. `number` keeps Dask from reusing a result."""
    value = fun(x.copy(), *args)
    values = _numbers("fun", np.nan if value is None else value)
    if values.size != 1:
        raise ValueError(f"`fun` must return one number, but returned {value!r}.")
    inequalities, equalities = [values[:0]], [values[:0]]
    for function, extra, lower, upper in rules:
        amounts = _numbers("constraints", function(x.copy(), *extra))
        lower, upper = (np.broadcast_to(side, amounts.shape) for side in (lower, upper))
        is_equal = lower == upper
        above, below = (upper < np.inf) & ~is_equal, (lower > -np.inf) & ~is_equal
        inequalities += [amounts[above] - upper[above], lower[below] - amounts[below]]
        equalities += [amounts[is_equal] - lower[is_equal]]
    return values, np.concatenate(inequalities), np.concatenate(equalities)


def as_rules(constraints: Any, equalities: Any, args: tuple) -> list[tuple]:
    """Each is a function, its further arguments, and the bounds on what it returns."""
    rules: list[tuple] = []
    for given, lowest in ((constraints, -np.inf), (equalities, 0)):
        for rule in given if isinstance(given, list | tuple) else [given] * (given is not None):
            if callable(rule):
                rules.append((rule, args, lowest, 0))
            elif isinstance(rule, Mapping) and rule.get("type") in ("eq", "ineq"):
                rules.append(
                    (rule["fun"], rule.get("args", ()), 0, 0 if rule["type"] == "eq" else np.inf)
                )
            elif hasattr(rule, "lb"):
                function = rule.A.dot if hasattr(rule, "A") else getattr(rule, "fun", np.asarray)
                rules.append((function, (), rule.lb, rule.ub))
            else:
                raise TypeError(f"A constraint must be a function or one of SciPy's, got {rule!r}.")
    return rules


def _numbers(name: str, output: Any) -> np.ndarray:
    array = (
        np.ma.filled(output.astype(float), np.nan)
        if np.ma.is_masked(output)
        else np.asarray(output)
    )
    if array.dtype == bool and name == "constraints":
        raise TypeError(
            "A constraint gave booleans. Give the amounts instead, such as `a - b` for `a <= b`."
        )
    if array.dtype.kind in "cSU":
        raise TypeError(f"`{name}` must return real numbers, but returned {output!r}.")
    return array.astype(float).ravel()
