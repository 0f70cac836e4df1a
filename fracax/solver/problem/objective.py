"""The user's functions, checked and evaluated on flat points."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fracax.solver.numerics import random, sharding
from fracax.solver.numerics.precision import default_float, matmul
from fracax.solver.numerics.program import Data, Program
from fracax.solver.problem import residuals, tracing
from fracax.solver.problem.arrays import check_real
from fracax.solver.problem.evaluation import Outputs
from fracax.solver.problem.space import Space


@dataclasses.dataclass(frozen=True)
class Form:
    """All of an objective but its data. Hashable: equal forms share a compiled search."""

    plain: Program
    num_constraints: int
    num_equalities: int
    with_gradient: Program | None = None
    num_residuals: int = 0
    by_differences: bool = False  # Whether that is how a fit gets its Jacobian.

    def cost_of_gradient(self, dims: int) -> tuple[int, int]:
        """The calls of the function, and of its derivative, for a point that has both."""
        return (1 + dims, 0) if self.by_differences else (1, 1)


class Traced(NamedTuple):
    form: Form
    data: list[Data]
    original: tracing.Original  # Of `form.plain`.


class Functions:
    """The objective, which is `fun` or `residuals`, and its `constraints` and `equalities`."""

    def __init__(self, functions: dict[str, Any], args: Any, space: Space, stochastic: bool):
        self._name, self._layout = next(iter(functions)), space.coordinates.layout
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == self._name):
                raise TypeError(f"`{name}` must be a function of `x`, got {function!r}.")
        # Anything but a plain tuple is a single argument.
        args = args if type(args) is tuple else (args,)
        self._held = functions | {f"args[{index}]": argument for index, argument in enumerate(args)}
        self._dtype = space.dtype if space.dtype != default_float() else float
        self._stochastic, self._num_residuals = stochastic, 0
        self._mode: residuals.Mode | None = None

    def trace(self, *, gradient: bool, jacobian: bool) -> Traced:
        """With `jacobian`, the gradient comes with those of the constraints."""
        plain = tracing.trace(self._name, self._evaluate, self._inputs, self._held)
        counts = [0 if shape is None else shape.size for shape in plain.shapes[1]]
        form = Form(plain.program, counts[0], counts[1])
        if self._num_residuals and not self._stochastic:
            residuals.check_size(self._num_residuals + sum(counts), self._layout.dims)
            self._mode = None if gradient else "differences"
            more = tracing.trace(self._name, self._linearize, self._inputs_with_steps, self._held)
            form = dataclasses.replace(
                form, num_residuals=self._num_residuals, by_differences=self._mode == "differences"
            )
        elif gradient:
            differentiate = self._with_jacobian if jacobian and any(counts) else self._with_gradient
            more = tracing.trace(self._name, differentiate, self._inputs, self._held)
        else:
            return Traced(form, [plain.data], plain.original)
        form = dataclasses.replace(form, with_gradient=more.program)
        return Traced(form, [plain.data, more.data], plain.original)

    def _inputs(self) -> tuple:
        row = jax.ShapeDtypeStruct((self._layout.dims,), jax.dtypes.canonicalize_dtype(self._dtype))
        return row, jax.ShapeDtypeStruct((2,), np.uint32)

    def _inputs_with_steps(self) -> tuple:
        return (self._inputs()[0],) * 2

    def _vectors(
        self, row: jax.Array, words: Any, fun: Any, constraints: Any, equalities: Any, *args: Any
    ) -> tuple[jax.Array, list]:
        x = self._layout.unflatten(row)
        keys = [jax.random.wrap_key_data(words, impl="threefry2x32")] if self._stochastic else []
        return _call(self._name, fun, x, *keys, *args), [
            None if function is None else _call(name, function, x, *args)
            for name, function in (("constraints", constraints), ("equalities", equalities))
        ]

    def _evaluate(self, *inputs: Any) -> tuple[jax.Array, list]:
        vector, others = self._vectors(*inputs)
        if self._name == "residuals":
            if vector is None:
                raise ValueError("`residuals` returned no numbers. Is the data empty?")
            self._num_residuals = vector.size
            return jnp.sum(vector**2), others
        if vector.size != 1:
            raise ValueError(
                f"`fun` must return a scalar for one point, but returned {vector.size} values. "
                "Reduce them, for example with `jnp.sum`; `hmc_pso` does the batching. For the "
                "residuals of a fit, call `least_squares`."
            )
        return vector.reshape(()), others

    def _with_gradient(self, *inputs: Any) -> tuple:
        return jax.value_and_grad(self._evaluate, has_aux=True)(*inputs)

    def _with_jacobian(self, row: jax.Array, *rest: Any) -> tuple:
        """The outputs, and a row of slopes for each number in them."""

        def flat(row: jax.Array) -> tuple:
            outputs = self._evaluate(row, *rest)
            return jnp.hstack(jax.tree.leaves(outputs)), outputs

        return jax.jacrev(flat, has_aux=True)(row)[::-1]

    def _linearize(self, row: jax.Array, steps: jax.Array, *held: Any) -> tuple:
        """Likewise, and then the residuals' triangle."""
        sizes: list[int] = []

        def flat(row: jax.Array) -> jax.Array:
            vectors = jax.tree.leaves(self._vectors(row, None, *held))
            sizes[:] = map(len, vectors)
            return jnp.concatenate(vectors)

        count = self._num_residuals
        self._mode = self._mode or residuals.choose_mode(flat, row, count)
        vector, slopes = residuals.linearize(flat, row, steps, self._mode)
        own, *others = jnp.split(vector, np.cumsum(sizes[:-1], dtype=int))
        triangle = residuals.reduce(own, slopes[:, :count])
        gradient = 2 * matmul(triangle[:, -1], triangle[:, :-1])
        return jnp.sum(own**2), others, jnp.vstack([gradient, slopes[:, count:].T]), triangle


class Objective:
    """A form and its data, inside a trace."""

    def __init__(
        self,
        form: Form,
        data: list[Data],
        space: Space,
        chunk_size: int | None = None,
        mesh: Mesh | None = None,
    ):
        self._form, self._space, self._coordinates = form, space, space.coordinates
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
        """For one column, in the coordinates that move. Integer ones get no gradient."""
        row = self._coordinates.decode(points[:, 0])
        outputs = self.differentiate(row)
        assert outputs.gradients is not None
        if (triangle := outputs.triangle) is not None:
            triangle = triangle.at[:, :-1].set(self._coordinates.pull_back(row, triangle.T[:-1]).T)
        gradients = self._coordinates.pull_back(row, outputs.gradients)
        return outputs._replace(gradients=gradients, triangle=triangle)

    def differentiate(self, row: jax.Array) -> Outputs:
        """At a decoded point, in the user's units."""
        triangle = None
        if self._form.num_residuals:
            *results, gradient, triangle = self._with_gradient(row, self._space.differences(row))
        else:
            *results, gradient = self._with_gradient(row, jnp.zeros(2, jnp.uint32))
        outputs = self._outputs([jnp.asarray(result)[..., None] for result in results])
        return outputs._replace(gradients=jnp.atleast_2d(gradient).T, triangle=triangle)

    def _outputs(self, results: list[jax.Array]) -> Outputs:
        values, *rest = results
        constraints = rest.pop(0) if self._form.num_constraints else None
        return Outputs(values, constraints, rest.pop(0) if self._form.num_equalities else None)


def _call(name: str, function: Callable, *arguments: Any) -> Any:
    """The function's outputs as one vector of floats. `None` if it has none, unless it is `fun`."""
    try:
        output = function(*arguments)
    except tracing.NOT_TRACEABLE as error:
        way = "wrap it in `jax.pure_callback`" if name == "residuals" else "use `fracax.minimize`"
        raise TypeError(
            f"JAX cannot trace `{name}`. Write it with `jax.numpy` and `jnp.where`, {way}, or "
            "evaluate it yourself through `fracax.stepwise`."
        ) from error
    except OverflowError as error:
        raise ValueError(
            f"A number that `{name}` reads, from `args` or from outside, is too large ({error}). "
            "Make it a float, or enable `jax_enable_x64`."
        ) from error
    if output is None:
        raise TypeError(f"`{name}` returned None.")
    leaves = [jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(output)]
    if name == "residuals":
        leaves = [jnp.append(a.real, a.imag) if jnp.iscomplexobj(a) else a for a in leaves]
    for leaf in leaves:
        check_real(name, leaf)
    vector = jnp.concatenate([leaf.astype(float) for leaf in leaves] or [jnp.zeros(0)])
    return vector if vector.size or name == "fun" else None
