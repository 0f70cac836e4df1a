"""Takes JAX's loops and branches apart, and builds them again around new bodies."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import lax


class Rule(NamedTuple):
    unpack: Callable[
        [dict], tuple[Any, dict]
    ]  # A primitive's parameters: its bodies, and the rest.
    apply: Callable[..., Any]  # Takes the new bodies, the operands and that rest.


def _unpack_scan(params: dict) -> tuple[list, dict]:
    if "num_consts" in params:
        consts, carried = params["num_consts"], params["num_carry"]
    else:  # Later versions of JAX describe the three groups of operands as trees.
        consts, carried, _ = map(len, params["ft_in"].unpack())
    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    return [params["jaxpr"]], {"consts": consts, "carried": carried, **options}


def _scan(bodies: list, operands: list, consts: int, carried: int, **options: Any) -> list:
    def step(carry: list, row: list) -> tuple[list, list]:
        results = bodies[0](*operands[:consts], *carry, *row)
        return results[:carried], results[carried:]

    changing = operands[consts:]
    carry, rows = lax.scan(step, changing[:carried], changing[carried:], **options)
    return carry + rows


def _unpack_while(params: dict) -> tuple[list, dict]:
    tested = params["cond_nconsts"]
    rest = {"tested": tested, "consts": tested + params["body_nconsts"]}
    return [params["cond_jaxpr"], params["body_jaxpr"]], rest


def _while(bodies: list, operands: list, tested: int, consts: int) -> list:
    return lax.while_loop(
        lambda carry: bodies[0](*operands[:tested], *carry)[0],
        lambda carry: bodies[1](*operands[tested:consts], *carry),
        operands[consts:],
    )


def _unpack_cond(params: dict) -> tuple[tuple, dict]:
    # `lax.platform_dependent` is a `cond` too, but its branches must not all be compiled.
    return ((), params) if "branches_platforms" in params else (params["branches"], {})


def _cond(bodies: list, operands: list) -> list:
    return lax.switch(operands[0], bodies, *operands[1:])


CONTROL_FLOW = {
    "scan": Rule(_unpack_scan, _scan),
    "while": Rule(_unpack_while, _while),
    "cond": Rule(_unpack_cond, _cond),
}
