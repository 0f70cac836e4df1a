"""The user's functions, checked and evaluated on flat points."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fracax.swarm import devices, random
from fracax.swarm.options import Setup

NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Static:
    """Carries a leaf that is no array through `jit`."""

    value: Any

    def _key(self) -> Any:
        try:
            hash(self.value)
        except TypeError:
            # It may have changed since the last call, so it must be traced again.
            return id(self)
        return type(self.value), self.value

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key() == other._key()


def _is_data(leaf: Any) -> bool:
    kinds = jax.Array | np.ndarray | np.number | int | float | complex
    return isinstance(leaf, kinds) and not isinstance(leaf, bool)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """A pytree in which arrays and numbers are data, so that new ones compile nothing."""

    parts: dict[str, Any]

    @classmethod
    def of(cls, fun: Callable, constraints: Any, equalities: Any, args: Any) -> "Objective":
        functions = {"fun": fun, "constraints": constraints, "equalities": equalities}
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == "fun"):
                raise TypeError(f"`{name}` must be a function of `x`, got {function!r}.")
        # As in SciPy, anything but a plain tuple is a single argument.
        parts = {**functions, "args": args if type(args) is tuple else (args,)}
        return cls(jax.tree.map(lambda leaf: leaf if _is_data(leaf) else _Static(leaf), parts))

    def evaluate(
        self, setup: Setup, row: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The value at one point, and its constraints as one vector that is feasible up to 0."""
        x = setup.space.present(row)
        value = self._call("fun", x, *([] if key is None else [key]))
        if value.size != 1:
            raise ValueError(
                f"`fun` must return a scalar for one point, but returned {value.size} values. "
                "Reduce them, for example with `jnp.sum`; `hmc_pso` does the batching."
            )
        constraints, equalities = (
            None if self.parts[name] is None else self._call(name, x)
            for name in ("constraints", "equalities")
        )
        return value[0], as_inequalities(constraints, equalities, setup.equality_tol)

    def evaluate_batch(
        self,
        setup: Setup,
        points: jax.Array,
        seed: random.Seed,
        chunk_size: int | None,
        mesh: Mesh | None,
    ) -> tuple[jax.Array, jax.Array | None]:
        """The same for columns, with a column of constraints for each."""
        keys = None
        if setup.stochastic:
            words = random.bits(seed, "objective", (points.shape[1], 2))
            keys = jax.random.wrap_key_data(words, impl="threefry2x32")

        def evaluate(shared: tuple[Objective, Setup], points: jax.Array, keys: Any) -> Any:
            one = functools.partial(Objective.evaluate, *shared)
            if chunk_size is None or chunk_size >= points.shape[1]:
                return jax.vmap(one, (1, 0), -1)(points, keys)
            rows = jax.lax.map(lambda row: one(*row), (points.T, keys), batch_size=chunk_size)
            return jax.tree.map(jnp.transpose, rows)

        return devices.spread(evaluate, mesh)((self, setup), points, keys)

    def count_constraints(self, setup: Setup) -> int:
        if self.parts["constraints"] is None and self.parts["equalities"] is None:
            return 0
        key = jax.random.key(0) if setup.stochastic else None
        _, constraints = jax.eval_shape(lambda: self.evaluate(setup, setup.space.middle, key))
        return 0 if constraints is None else len(constraints)

    def _call(self, name: str, *leading: Any) -> jax.Array:
        function, args = jax.tree.map(
            lambda leaf: leaf.value if isinstance(leaf, _Static) else leaf,
            (self.parts[name], self.parts["args"]),
            is_leaf=lambda leaf: isinstance(leaf, _Static),
        )
        try:
            output = function(*leading, *args)
        except NOT_TRACEABLE as error:
            raise TypeError(
                f"JAX cannot trace `{name}`. Write it with `jax.numpy` and `jnp.where` (numbers in "
                "`args` are traced too), or evaluate it yourself through `fracax.stepwise`."
            ) from error
        if output is None:
            raise TypeError(f"`{name}` returned None.")
        leaves = [jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(output)]
        for leaf in leaves:
            check_real(name, leaf)
        return jnp.concatenate([leaf.astype(float) for leaf in leaves] or [jnp.zeros(0)])


def check_real(name: str, array: Any) -> None:
    if jnp.iscomplexobj(array):
        raise TypeError(f"`{name}` gave complex values, which have no order.")
    if array.dtype == bool and name in ("constraints", "equalities"):
        raise TypeError(
            f"`{name}` gave booleans. Give the amounts instead, such as `a - b` for `a <= b`."
        )


def as_inequalities(
    constraints: jax.Array | None, equalities: jax.Array | None, tolerance: jax.Array
) -> jax.Array | None:
    """Joins both kinds along the first axis; each equality becomes the two walls of its band."""
    rows = [] if constraints is None else [constraints]
    if equalities is not None:
        rows += [equalities - tolerance, -equalities - tolerance]
    return jnp.concatenate(rows) if sum(map(len, rows)) else None
