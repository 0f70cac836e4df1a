"""`least_squares` on NIST's problems, spectra and ODEs, and how far its errors and hits hold."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fracax
from benchmarks.fits import nist, odes, spectra
from benchmarks.report import publish, seconds

CALLS = 2000


def keys(count: int) -> jax.Array:
    return jax.random.split(jax.random.key(0), count)


def digits(ours: np.ndarray, certified: np.ndarray) -> float:
    """Of the least accurate number. NIST gives eleven."""
    return -np.log10(max(np.max(abs(ours / certified - 1)), 1e-11))


def certified(folder: Path) -> None:
    rows = []
    for problem in map(nist.read, sorted(folder.glob("*.dat"))):
        fits = [
            fracax.least_squares(problem.residuals, -problem.upper, problem.upper, key=key)
            for key in keys(5)
        ]
        solved = [fit for fit in fits if problem.is_solved(fit.fun)]
        pairs = [nist.as_certified(problem.name, np.array(f.x), np.array(f.stderr)) for f in solved]
        least = [
            min((digits(pair[side], truth) for pair in pairs), default=np.nan)
            for side, truth in enumerate((problem.certified, problem.stderr))
        ]
        rows.append([problem.name, f"{len(solved)} of 5", *(f"{count:.1f}" for count in least)])
        print(rows[-1], flush=True)
    publish("nist", ["Problem", "Certified sum", "Digits of `x`", "Digits of `stderr`"], rows)


def fit_spectra(box: tuple, calls: int) -> Callable[[np.ndarray], fracax.FitResult]:
    def one(key: jax.Array, y: jax.Array) -> fracax.FitResult:
        return fracax.least_squares(spectra.residuals, *box, key=key, args=(y,), max_evals=calls)

    return jax.jit(lambda data: jax.vmap(one)(keys(len(data)), data))


def best_known(truths: np.ndarray, data: np.ndarray, box: tuple) -> np.ndarray:
    """Of a descent from the truth, and a search ten times as long."""
    local = [spectra.scipy_fit(*pair, box)[0] for pair in zip(truths, data, strict=True)]
    return np.minimum(local, fit_spectra(box, 10 * CALLS)(data).fun)


def race(nlsq_python: Path | None) -> None:
    (truths, data), box = spectra.simulate(spectra.COUNT, 0), spectra.BOXES["wide"]
    solve = fit_spectra(box, CALLS)
    first, ours = seconds(lambda: solve(data)), min(seconds(lambda: solve(data)) for _ in range(2))
    peers = {
        "SciPy, Jacobian by hand": (spectra.one_by_one(spectra.scipy_fit), 120),
        "Optimistix, 40 steps": (spectra.optimistix_round(40), 20),
        "Optimistix, 100 steps": (spectra.optimistix_round(100), 20),
    }
    runs = {name: spectra.restarts(peer, data, box, limit) for name, (peer, limit) in peers.items()}
    if nlsq_python is not None:
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            subprocess.run([nlsq_python, "-m", spectra.__name__, file.name], check=True)
            runs["NLSQ"] = np.load(file.name)
    values = np.asarray(solve(data).fun)
    found = [values, *(run[-1, :-2] for run in runs.values())]
    best = np.min([best_known(truths, data, box), *found], axis=0)
    share = np.mean(values < best + 1)
    rows = [["`least_squares`", f"{share:.1%}", f"{CALLS:,}", f"{ours:.1f}", ""]]
    rows.append(["The same, with compiling", "", "", f"{first:.1f}", ""])
    for name, run in runs.items():
        shares = np.mean(run[:, :-2] < best + 1, axis=1)
        last = min(int(np.searchsorted(shares, share)), len(run) - 1)
        (calls, time), over = run[last, -2:], "over " * bool(shares[last] < share)
        rows.append(
            [
                name,
                f"{shares[last]:.1%}",
                f"{calls:,.0f}",
                f"{time:.0f}",
                f"{over}{time / ours:.0f}x",
            ]
        )
    publish("spectra", ["", "Within 1 of the best", "Calls each", "Seconds", "Ratio"], rows)


def hits() -> None:
    """Short budgets and a wider box make enough wrong fits to count."""
    (truths, data), rows = spectra.simulate(1000, 1), []
    edges = {"0": 0, "1": 1, "2": 2, "3 or 4": 3, "5 to 9": 5, "10 or more": 10}
    for name, box in spectra.BOXES.items():
        best = best_known(truths, data, box)
        for calls in (CALLS // 4, CALLS):
            fit = fit_spectra(box, calls)(data)
            is_wrong, bins = (
                np.asarray(fit.fun > best + 1),
                np.digitize(fit.hits, [*edges.values()]),
            )
            groups = [is_wrong[bins == index + 1] for index in range(len(edges))]
            cells = [f"{group.sum()} of {len(group)}" for group in groups]
            rows.append(
                [f"{name.capitalize()} box, {calls:,} calls", f"{is_wrong.mean():.1%}", *cells]
            )
    publish("hits", ["", "Wrong", *(f"Hits: {edge}" for edge in edges)], rows)


def ode_row(name: str, problem: odes.Problem) -> list[str]:
    @jax.jit
    def solve(key: jax.Array, x0: Any = None) -> jax.Array:
        return fracax.least_squares(*problem[:3], key=key, max_evals=CALLS, x0=x0).fun

    values = np.array([solve(key) for key in keys(10)])
    best = min(values.min(), solve(keys(1)[0], problem.truth))
    return [name, f"{best:.1f}", f"{np.sum(values < best + 1)} of 10"]


def ode_models() -> None:
    rows = [ode_row("Lotka-Volterra", odes.lotka_volterra())]
    with jax.enable_x64(True):
        rows.append(ode_row("Robertson", odes.robertson()))
    publish("odes", ["", "Best chi-square", "Keys within 1 of it"], rows)


def coverage() -> None:
    t, truth = np.linspace(0, 6, 100), jnp.array([2.0, 0.5, 5.0, 1.0, 0.3])

    def model(x: jax.Array) -> jax.Array:
        return x[0] * jnp.exp(-x[1] * t) * jnp.cos(x[2] * t + x[3]) + x[4]

    data, rows = np.random.default_rng(0).normal(model(truth), 0.2, (1000, len(t))), []
    for absolute in (False, True):

        def solve(key: jax.Array, y: jax.Array, absolute: bool = absolute) -> fracax.FitResult:
            box = [0, 0, 0, -np.pi, -10], [10, 10, 20, np.pi, 10]
            options: dict[str, Any] = {"absolute_sigma": absolute, "max_evals": CALLS}
            return fracax.least_squares(lambda x: (model(x) - y) / 0.2, *box, key=key, **options)

        fit = jax.jit(jax.vmap(solve))(keys(1000), data)
        shares = np.mean(abs(fit.x - truth) < 1.96 * fit.stderr, axis=0)
        rows.append([f"`absolute_sigma={absolute}`", *(f"{share:.1%}" for share in shares)])
    publish("coverage", ["", "Height", "Decay", "Frequency", "Phase", "Offset"], rows)


def main() -> None:
    parts = ["nist", "spectra", "hits", "odes", "coverage"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--nist", type=Path, help="the folder of NIST's 27 `.dat` files")
    parser.add_argument("--nlsq", type=Path, help="a Python, 3.12 or newer, that has NLSQ")
    args = parser.parse_args()
    if "spectra" in args.only:
        race(args.nlsq)
    for name, part in {"hits": hits, "odes": ode_models, "coverage": coverage}.items():
        if name in args.only:
            part()
    if "nist" in args.only and args.nist is not None:
        with jax.enable_x64(True):
            certified(args.nist)


if __name__ == "__main__":
    main()
