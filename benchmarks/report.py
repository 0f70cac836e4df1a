"""Timing side by side, and writing results into the docs."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from tabulate import tabulate

DOCS = Path(__file__).parent.parent / "docs"


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def race(
    contenders: Mapping[str, Callable[[], Any]], rounds: int = 5, repeats: int = 3
) -> dict[str, float]:
    """Median seconds for each. They take turns, so that a slow spell of the machine hits all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            seconds(work)
            times[name] += [seconds(work) for _ in range(repeats)]
    return {name: float(np.median(samples)) for name, samples in times.items()}


def publish(name: str, headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Prints a table and, on CPU, puts it between its markers in the docs."""
    table = tabulate(rows, headers, tablefmt="github", disable_numparse=True)
    print(f"\n{name} ({jax.devices()[0].device_kind}, jax {jax.__version__})\n{table}", flush=True)
    if jax.default_backend() != "cpu":
        return
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        if block.search(text):
            page.write_text(block.sub(lambda m: f"{m[1]}{table}\n{m[2]}", text), encoding="utf-8")


def publish_bars(name: str, title: str, groups: dict[str, dict[str, float]]) -> None:
    """On CPU, draws a group of bars for each case into the docs."""
    if jax.default_backend() != "cpu":
        return
    contenders = list(next(iter(groups.values())))
    figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
    bars = {who: [group[who] for group in groups.values()] for who in contenders}
    for container in ax.grouped_bar(bars, tick_labels=list(groups)).bar_containers:  # type: ignore[attr-defined]
        ax.bar_label(container, fmt="{:.2g}", fontsize="small")
    ax.set_title(title)
    ax.legend()
    figure.savefig(DOCS / f"{name}.png", dpi=90)
    plt.close(figure)
