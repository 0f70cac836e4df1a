"""What a fit returns."""

import dataclasses
import enum
import math

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.numerics.trees import is_traced
from fracax.solver.problem.layout import Layout
from fracax.solver.search.result import Result


class Mark(enum.IntEnum):
    """What is known of a parameter. `result.marks` holds integers that compare equal to these.

    Attributes:
        FREE: It has an ordinary error bar.
        AT_BOUND: It is on a bound or an inequality. Its `stderr` is NaN.
        FIXED: By equal bounds or equalities, or it is a whole number. Its `stderr` is NaN.
        UNIDENTIFIABLE: The data do not determine it. Its `stderr` is infinite, or wider than its
            bounds.
        UNKNOWN: There is no Jacobian at `x`, or the residuals are random. Its `stderr` is NaN.
    """

    FREE = 0
    AT_BOUND = 1
    FIXED = 2
    UNIDENTIFIABLE = 3
    UNKNOWN = 4


_NOTES = ["", "at a bound", "fixed", "not identifiable", "no error bar"]
_MOST_ROWS = 60


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class FitResult(Result):
    """A `Result` whose `fun` is the sum of squares. One fit prints as a table.

    Attributes:
        stderr: The standard errors, shaped like `x`.
        marks: A `Mark` for each parameter, shaped like `x`.
        cov: The covariance, with the parameters in the order of `names`, which is that of
            `jax.flatten_util.ravel_pytree`. A parameter with no finite `stderr` has NaN beside it.
        dof: The degrees of freedom: the residuals, less the parameters that are not fixed.
    """

    stderr: jax.Array
    marks: jax.Array
    cov: jax.Array = dataclasses.field(repr=False)
    dof: jax.Array

    @property
    def names(self) -> list[str]:
        """Of the parameters, such as `peak.width[2]`."""
        layout = Layout.of(self.x, batch_axes=np.ndim(self.fun))
        return [layout.name(index) for index in range(layout.dims)]

    @property
    def correlation(self) -> jax.Array:
        """`cov`, scaled to 1 on its diagonal."""
        errors = jnp.sqrt(jnp.diagonal(self.cov, axis1=-2, axis2=-1))
        return self.cov / errors[..., None] / errors[..., None, :]

    def __repr__(self) -> str:
        is_array = isinstance(self.fun, jax.Array | np.ndarray | np.generic)
        if not is_array or self.fun.ndim or is_traced(self):
            return super().__repr__()
        columns = (np.concatenate(jax.tree.leaves(tree), axis=None) for tree in self._columns)
        rows = [("parameter", "value", "stderr", "")] + [
            (name, *_rounded(float(value), float(error)), _NOTES[mark])
            for name, value, error, mark in zip(self.names, *columns, strict=True)
        ]
        shown, hidden = rows[: _MOST_ROWS + 1], len(rows) - _MOST_ROWS - 1
        a, b, c, _ = (max(map(len, column)) for column in zip(*shown, strict=True))
        lines = [f"{r[0]:{a}}  {r[1]:>{b}}  {r[2]:>{c}}  {r[3]}".rstrip() for r in shown]
        summary = (
            f"Sum of squares {self.fun:.6g}, degrees of freedom {self.dof}, hits {self.hits}, "
            f"calls {self.nfev + self.njev:,}."
        )
        return "\n".join([self.message, summary, *lines, *[f"and {hidden:,} more"] * (hidden > 0)])

    @property
    def _columns(self) -> tuple:
        return self.x, self.stderr, self.marks


def _rounded(value: float, error: float) -> tuple[str, str]:
    """The error to two digits, and the value to the same place."""
    if not (0 < error < math.inf and 0 < abs(value) < math.inf):
        return f"{value:.6g}", "" if math.isnan(error) else f"{error:.2g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return tuple(  # type: ignore[return-value]
        f"{number:#.{count}g}".replace(".e", "e").rstrip(".")
        for number, count in ((value, min(max(digits, 2), 12)), (error, 2))
    )
