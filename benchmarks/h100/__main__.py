"""What an H100 would launch, beside evosax and Optax. It needs no GPU, and measures no time."""

import functools
from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import optax

import fracax
from benchmarks import throughput
from benchmarks.h100.compiler import compile_for_h100
from benchmarks.h100.launches import Launches
from benchmarks.report import publish

KINDS = ("kernels", "copies", "waits")


def iterations() -> None:
    contenders = {}
    for label, peer, adapt in [("`hmc_pso`", "CMA_ES", True), ("`adapt=False`", "PSO", False)]:
        contenders[label], batch = throughput.ours(10, 1000, adapt)
        contenders[f"evosax `{peer}`"] = throughput.theirs(peer, 10, 1000, batch)
    rows = []
    for label, solve in contenders.items():
        text = compile_for_h100(solve, jax.random.key(0)).as_text()
        least, most = (Launches(text, busy=busy).of_iteration() for busy in (False, True))
        rows.append([label, *(_span(least, most, kind) for kind in KINDS)])
    publish("h100-iterations", ["", "Kernels", "Copies", "Waits for the host"], rows)


def _span(least: Counter, most: Counter, kind: str) -> str:
    return " to ".join(map(str, sorted({least[kind], most[kind]})))


def _step(optimizer: Any, weights: jax.Array, state: Any, gradient: jax.Array) -> tuple:
    changes, state = optimizer.update(gradient, state)
    return optax.apply_updates(weights, changes), state


def updates() -> None:
    rows, weights = [], jax.ShapeDtypeStruct((3072, 768), jnp.float32)
    for label, optimizer in {
        "`optax.sgd`": optax.sgd(1e-3),
        "`fsgd`": fracax.fsgd(1e-3, 1.9),
        "`optax.adam`": optax.adam(1e-3),
        "`fadam`": fracax.fadam(1e-3, 1.9),
    }.items():
        step, state = functools.partial(_step, optimizer), jax.eval_shape(optimizer.init, weights)
        compiled = compile_for_h100(step, weights, state, weights, donated=(0, 1))
        count = Launches(compiled.as_text(), busy=True).of_program()
        temporaries = compiled.memory_analysis().temp_size_in_bytes
        rows.append([label, count["kernels"], count["copies"], f"{temporaries:,}"])
    publish("h100-updates", ["", "Kernels", "Copies", "Temporaries, bytes"], rows)


if __name__ == "__main__":
    iterations()
    updates()
