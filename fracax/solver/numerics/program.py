"""A traced function, split into its form and its data.

`jax.jit` knows a function by its identity: it misses a change in what the function reads, and
compiles each new lambda. A `Program` is a jaxpr with its arrays and numbers lifted out. Functions
of one form give equal programs, so a function can be traced on every call and compiled once.
"""

import collections
import dataclasses
import itertools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive
from jax.sharding import NamedSharding

from fracax.solver.numerics.control_flow import CONTROL_FLOW

# Compiled programs to keep. Each takes about 15 MB and 300 of a process's 65,530 memory maps.
MAX_COMPILED = 32

# Replaced by their bodies. A program is never differentiated, so custom rules can go.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
# XLA has much faster code for these if it sees the constant.
_WHOLE_CONSTANTS = {"div", "rem", "dynamic_slice", "dynamic_update_slice"}
_CONSTANT_EXPONENTS = {-1, -0.5, 0.5, 1, 2, 3}


class Data(NamedTuple):
    """What was lifted out. The numbers of a dtype share a vector, which is quicker to pass."""

    arrays: list[Any]
    numbers: dict[str, Any]


class _Operand(NamedTuple):
    source: str  # "value", "array", "number" or "constant".
    index: Any  # For a constant, its bytes.
    dtype: Any = None


@dataclasses.dataclass(frozen=True)
class _Operation:
    primitive: Primitive
    operands: tuple[_Operand, ...]
    bodies: tuple["Program", ...]
    signature: Hashable  # Stands for `params` in comparisons.
    params: dict[str, Any] = dataclasses.field(compare=False)


class Program(NamedTuple):
    """Hashable. Its values are numbered in order: the inputs, then each operation's results."""

    operations: tuple[_Operation, ...]
    outputs: tuple[_Operand, ...]

    def bind(self, data: Data) -> Callable[..., list[jax.Array]]:
        """The function again."""

        def function(*inputs: jax.Array) -> list[jax.Array]:
            values = list(inputs)
            for operation in self.operations:
                operands = [_read(operand, values, data) for operand in operation.operands]
                values += _apply(operation, operands, data)
            return [_read(output, values, data) for output in self.outputs]

        return function


def split(jaxpr: ClosedJaxpr | Jaxpr, last_inputs: Sequence = ()) -> tuple[Program, Data]:
    """Any `last_inputs` become data too."""
    lifter = _Lifter()
    program = lifter.program(jaxpr, last_inputs)
    numbers = {name: np.array(values, name) for name, values in lifter.numbers.items()}
    return program, Data(lifter.arrays, numbers)


class _Lifter:
    """Walks a jaxpr, and collects its data."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.numbers: dict[str, list[Any]] = collections.defaultdict(list)

    def program(self, jaxpr: Any, last_inputs: Sequence = ()) -> Program:
        slots, count = itertools.count(), len(open_jaxpr(jaxpr).invars) - len(last_inputs)
        inputs = [_Operand("value", next(slots)) for _ in range(count)]
        inputs += map(self._array, last_inputs)
        operations: list[_Operation] = []
        outputs = self._inline(jaxpr, inputs, operations, slots)
        return Program(tuple(operations), tuple(map(self._lift, outputs)))

    def _inline(self, closed: Any, inputs: list, operations: list, slots: itertools.count) -> list:
        """Literals stay as they are until an operation uses them."""
        jaxpr = open_jaxpr(closed)
        scope = dict(zip(jaxpr.invars, inputs, strict=True))
        consts = getattr(closed, "consts", ())
        scope.update(zip(jaxpr.constvars, map(self._array, consts), strict=True))

        def read(atoms: Sequence) -> list:
            return [atom if isinstance(atom, Literal) else scope[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            operands, params = read(equation.invars), equation.params
            if equation.primitive.name in _CALLS:
                body = params["jaxpr"] if "jaxpr" in params else params["call_jaxpr"]
                results = self._inline(body, operands, operations, slots)
            else:
                operations.append(self._operation(equation, operands))
                results = [_Operand("value", next(slots)) for _ in equation.outvars]
            scope.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _operation(self, equation: JaxprEqn, operands: list) -> _Operation:
        name, params, bodies = equation.primitive.name, equation.params, ()
        if name in CONTROL_FLOW:
            bodies, params = CONTROL_FLOW[name].unpack(params)
        return _Operation(
            equation.primitive,
            tuple(self._lift(operand, name, place) for place, operand in enumerate(operands)),
            tuple(map(self.program, bodies)),
            _signature(params),
            params,
        )

    def _lift(self, operand: Any, user: str = "", place: int = 0) -> _Operand:
        if not isinstance(operand, Literal):
            return operand
        value = np.asarray(operand.val, operand.aval.dtype)  # type: ignore[attr-defined]
        if value.ndim:
            return self._array(value)
        if (
            value.dtype == jax.dtypes.float0
            or (user in _WHOLE_CONSTANTS and value.dtype.kind in "iu" and place > 0)
            or (user == "pow" and place == 1 and value.item() in _CONSTANT_EXPONENTS)
        ):
            return _Operand("constant", value.tobytes(), value.dtype)
        numbers = self.numbers[value.dtype.name]
        numbers.append(value)
        return _Operand("number", len(numbers) - 1, value.dtype)

    def _array(self, array: Any) -> _Operand:
        self.arrays.append(detached(array))
        return _Operand("array", len(self.arrays) - 1)


def detached(array: Any) -> Any:
    """Copies NumPy's: while JAX's conversion of an array is alive, JAX reuses it, edited or not."""
    return array if isinstance(array, jax.Array) else np.array(array)


def open_jaxpr(jaxpr: Any) -> Jaxpr:
    return jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr


def _is_closed(jaxpr: Any) -> bool:
    return len(open_jaxpr(jaxpr).constvars) == len(getattr(jaxpr, "consts", ()))


def _signature(value: Any) -> Hashable:
    """Equal for parameters that do the same. What is not understood goes by its identity."""
    # Lineax keeps a jaxpr whose constants come later, as operands.
    if isinstance(value, Jaxpr | ClosedJaxpr) and _is_closed(value):
        program, data = split(value)
        avals = [variable.aval for variable in open_jaxpr(value).invars]
        return program, _signature([avals, data])
    if isinstance(value, dict):
        return tuple((name, _signature(item)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(_signature, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if hasattr(value, "callback_func"):
        return _signature([value.callback_func, value.in_tree])
    if isinstance(value, types.FunctionType):
        scope = value.__globals__, value.__defaults__, value.__kwdefaults__
        return value.__code__, *map(id, (*scope, *(value.__closure__ or ())))
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def _read(operand: _Operand, values: list[jax.Array], data: Data) -> Any:
    if operand.source == "value":
        return values[operand.index]
    if operand.source == "array":
        return data.arrays[operand.index]
    if operand.source == "number":
        return lax.index_in_dim(data.numbers[operand.dtype.name], operand.index, keepdims=False)
    return np.ndarray((), operand.dtype, operand.index)


def _for_this_mesh(params: dict[str, Any]) -> dict[str, Any]:
    """Leaves the sharding to the compiler where the mesh's axes have become automatic or manual."""
    mesh = jax.sharding.get_abstract_mesh()

    def is_foreign(value: Any) -> bool:
        return (
            isinstance(value, NamedSharding) and not mesh.empty and value.mesh.abstract_mesh != mesh
        )

    is_optional = "layout" not in params  # All but `with_sharding_constraint`.
    return {name: None if is_optional and is_foreign(v) else v for name, v in params.items()}


def _apply(operation: _Operation, operands: list, data: Data) -> Sequence[jax.Array]:
    primitive, params = operation.primitive, operation.params
    if operation.bodies:
        bodies = [body.bind(data) for body in operation.bodies]
        return CONTROL_FLOW[primitive.name].apply(bodies, operands, **params)
    bound = primitive.get_bind_params(_for_this_mesh(params))
    functions, bound = bound if isinstance(bound, tuple) else ((), bound)  # Before jax 0.10.
    results = primitive.bind(*functions, *operands, **bound)
    return results if primitive.multiple_results else [results]
