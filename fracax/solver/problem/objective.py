"""The user's functions, checked and evaluated on flat points."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fracax.solver.numerics import random, sharding
from fracax.solver.numerics.precision import default_float
from fracax.solver.numerics.program import Data, Program
from fracax.solver.problem import tracing
from fracax.solver.problem.arrays import check_real
from fracax.solver.problem.coordinates import Coordinates
from fracax.solver.problem.evaluation import Outputs
from fracax.solver.problem.space import Space


@dataclasses.dataclass(frozen=True)
class Form:
    """All of an objective but its data. Hashable: equal forms share a compiled search."""

    plain: Program
    with_gradient: Program | None
    num_constraints: int
    num_equalities: int


def trace(
    functions: dict[str, Any],
    args: Any,
    space: Space,
    *,
    stochastic: bool,
    gradient: bool,
    jacobian: bool,
) -> tuple[Form, list[Data]]:
    """`functions` has `fun`, `constraints` and `equalities`, in that order.

    With `jacobian`, the gradient comes with those of the constraints.
    """
    for name, function in functions.items():
        if not callable(function) and (function is not None or name == "fun"):
            raise TypeError(f"`{name}` must be a function of `x`, got {function!r}.")
    # Anything but a plain tuple is a single argument.
    args = args if type(args) is tuple else (args,)
    held = functions | {f"args[{index}]": argument for index, argument in enumerate(args)}

    layout, dtype = space.coordinates.layout, space.dtype
    is_narrower = dtype != default_float()

    def inputs() -> tuple:
        row = jax.ShapeDtypeStruct((layout.dims,), dtype if is_narrower else default_float())
        return row, jax.ShapeDtypeStruct((2,), np.uint32)

    def evaluate(
        row: jax.Array, words: jax.Array, fun: Any, constraints: Any, equalities: Any, *args: Any
    ) -> tuple:
        x = layout.unflatten(row)
        keys = [jax.random.wrap_key_data(words, impl="threefry2x32")] if stochastic else []
        value = _call("fun", fun, x, *keys, *args)
        if value.size != 1:
            raise ValueError(
                f"`fun` must return a scalar for one point, but returned {value.size} values. "
                "Reduce them, for example with `jnp.sum`; `hmc_pso` does the batching."
            )
        return value.reshape(()), [
            None if function is None else _call(name, function, x, *args)
            for name, function in (("constraints", constraints), ("equalities", equalities))
        ]

    plain, data, (_, shapes) = tracing.trace("fun", evaluate, inputs, held)
    counts = [0 if shape is None else shape.size for shape in shapes]
    if not gradient:
        return Form(plain, None, counts[0], counts[1]), [data]

    def differentiate(*inputs: Any) -> tuple:
        """The outputs, and a row of slopes for each number in them."""

        def flat(row: jax.Array) -> tuple:
            outputs = evaluate(row, *inputs[1:])
            return jnp.hstack(jax.tree.leaves(outputs)), outputs

        if not (jacobian and any(counts)):
            return jax.value_and_grad(evaluate, has_aux=True)(*inputs)
        slopes, outputs = jax.jacrev(flat, has_aux=True)(inputs[0])
        return outputs, slopes

    with_gradient, more, _ = tracing.trace("fun", differentiate, inputs, held)
    return Form(plain, with_gradient, counts[0], counts[1]), [data, more]


class Objective:
    """A form and its data, inside a trace."""

    def __init__(
        self,
        form: Form,
        data: list[Data],
        coordinates: Coordinates,
        chunk_size: int | None,
        mesh: Mesh | None,
    ):
        self._form, self._coordinates = form, coordinates
        self._chunk_size, self._mesh = chunk_size, mesh
        self._plain = form.plain.bind(data[0])
        if form.with_gradient is not None:
            self._with_gradient = form.with_gradient.bind(data[1])

    def __call__(self, points: jax.Array, seed: random.Seed) -> Outputs:
        def evaluate(points: jax.Array, keys: jax.Array) -> list[jax.Array]:
            if self._chunk_size is None or self._chunk_size >= points.shape[1]:
                return jax.vmap(self._plain, (1, 0), -1)(points, keys)
            rows = jax.lax.map(
                lambda row: self._plain(*row), (points.T, keys), batch_size=self._chunk_size
            )
            return [row.T for row in rows]

        keys = random.bits(seed, "objective", (points.shape[1], 2))
        decoded = self._coordinates.decode(points.T).T
        return self._outputs(sharding.spread(evaluate, self._mesh)(decoded, keys))

    def with_gradients(self, points: jax.Array) -> Outputs:
        """For one column. Integer coordinates get no gradient."""
        row = self._coordinates.decode(points[:, 0])
        *results, gradient = self._with_gradient(row, jnp.zeros(2, jnp.uint32))
        gradients = self._coordinates.pull_back(row, jnp.atleast_2d(gradient).T)
        outputs = self._outputs([jnp.asarray(result)[..., None] for result in results])
        return outputs._replace(gradients=gradients)

    def _outputs(self, results: list[jax.Array]) -> Outputs:
        values, *rest = results
        constraints = rest.pop(0) if self._form.num_constraints else None
        return Outputs(values, constraints, rest.pop(0) if self._form.num_equalities else None)


def _call(name: str, function: Callable, *arguments: Any) -> Any:
    """The function's outputs as one vector of floats. `None` if a constraint has none."""
    try:
        output = function(*arguments)
    except tracing.NOT_TRACEABLE as error:
        raise TypeError(
            f"JAX cannot trace `{name}`. Write it with `jax.numpy` and `jnp.where`, or evaluate "
            "it yourself through `fracax.stepwise`."
        ) from error
    except OverflowError as error:
        raise ValueError(
            f"A number that `{name}` reads, from `args` or from outside, is too large ({error}). "
            "Make it a float, or enable `jax_enable_x64`."
        ) from error
    if output is None:
        raise TypeError(f"`{name}` returned None.")
    leaves = [jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(output)]
    for leaf in leaves:
        check_real(name, leaf)
    vector = jnp.concatenate([leaf.astype(float) for leaf in leaves] or [jnp.zeros(0)])
    return vector if vector.size or name == "fun" else None
