"""Chooses the sizes of the batch and of the swarm."""

import dataclasses
import math

import jax

from fracax.solver.methods.method import Method
from fracax.solver.methods.published.participant import LEAPFROG_STEPS, STEP_SIZE
from fracax.solver.search.options import SearchOptions, static_count

# Points held at once, times dimensions. The working arrays come to about ten times this.
MAX_NUMBERS = 2**28
MAX_OPTIMA = 256


def choose_method(options: SearchOptions, dims: int, num_starts: int, devices: int) -> Method:
    """By default a batch splits evenly among the devices."""
    if not options.swarm and not (options.adapt and options.hmc):
        raise ValueError("`swarm=False` needs `adapt=True` and `hmc=True`.")
    if options.categorical is not None and not (options.adapt and options.swarm):
        raise ValueError("`categorical` needs `adapt=True` and `swarm=True`.")
    method = (_adaptive if options.adapt else _published)(options, dims, num_starts, devices)
    history = static_count("history", options.history, least=0)
    optima = static_count("optima", options.optima, least=0)
    if optima and (options.stochastic or not (options.adapt and options.hmc)):
        raise ValueError("`optima` needs `adapt=True`, `hmc=True` and a deterministic objective.")
    if optima > MAX_OPTIMA:
        raise ValueError(f"`optima` is {optima:,}, past the limit of {MAX_OPTIMA:,}.")
    held = method.swarm_size + method.batch_size + 2 * optima + history * (method.batch_size + 1)
    if held * dims > MAX_NUMBERS:
        raise ValueError(
            f"{held:,} points of {dims:,} dimensions pass the limit of {MAX_NUMBERS:,} numbers. "
            "Lower `popsize` or `history`, or search fewer dimensions."
        )
    return dataclasses.replace(method, stochastic=bool(options.stochastic), optima=optima)


def usual_batch_size(dims: int) -> int:
    return 2 * round(2 + 1.5 * math.log(dims))


def _adaptive(options: SearchOptions, dims: int, num_starts: int, devices: int) -> Method:
    if options.leapfrog_steps is not None or options.step_size is not None:
        raise ValueError("`leapfrog_steps` and `step_size` apply only with `adapt=False`.")
    usual = usual_batch_size(dims)
    batch = _round_up(usual, math.lcm(2, devices))
    batch = batch if options.popsize is None else static_count("popsize", options.popsize, 4)
    if batch % 2:
        raise ValueError(f"`popsize` must be even, since points come in pairs; got {batch}.")
    size = _round_up(max(24, 3 * usual, num_starts), batch)
    return Method(dims, batch, size, hmc=bool(options.hmc), swarm=bool(options.swarm))


def _published(options: SearchOptions, dims: int, num_starts: int, devices: int) -> Method:
    steps = LEAPFROG_STEPS if options.leapfrog_steps is None else options.leapfrog_steps
    steps = static_count("leapfrog_steps", steps, 1) if options.hmc else 0
    size = _round_up(max(100, num_starts) + steps, devices) - steps
    size = size if options.popsize is None else static_count("popsize", options.popsize, 1)
    if size < num_starts:
        raise ValueError(f"`popsize` is {size}, but there are {num_starts} starting points.")
    step_size = STEP_SIZE if options.step_size is None else options.step_size
    if isinstance(step_size, jax.core.Tracer) or not 0 < step_size < math.inf:
        raise ValueError(f"`step_size` must be a concrete positive number, got {step_size}.")
    return Method(dims, size + steps, size, adapt=False, hmc=steps > 0, step_size=float(step_size))


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
