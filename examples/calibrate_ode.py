"""Calibrates a predator-prey model on the hare and lynx pelts of 1900 to 1920.

It prints the fit, samples the posterior with NUTS from it, and asks which year's count the hares'
birth rate depends on most. Needs `pip install diffrax blackjax`.
"""

from collections.abc import Sequence
from typing import Any

from common import options, report

import blackjax
import diffrax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.flatten_util import ravel_pytree

import fracax
import fracax.plot

# Thousands of pelts that the Hudson's Bay Company bought, after Hewitt (1921).
YEARS = np.arange(1900.0, 1921)
# fmt: off
PELTS = np.transpose([
    [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
     40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7],
    [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
     8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6],
])
# fmt: on
RATES, COUNTS = ("birth", "predation", "death", "feeding"), ("hares", "lynx")
LOWER = dict.fromkeys(RATES, 1e-3) | dict.fromkeys(COUNTS, 1)
UPPER = dict.fromkeys(RATES, 1e2) | dict.fromkeys(COUNTS, 100)


def populations(p: dict, years: Any) -> jax.Array:
    """In logarithms the equations are far from stiff, and no population turns negative."""

    def field(t: Any, logs: jax.Array, p: dict) -> jax.Array:
        hares, lynx = jnp.exp(logs)
        return jnp.array([p["birth"] - p["predation"] * lynx, p["feeding"] * hares - p["death"]])

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0,
        t1=YEARS[-1] - YEARS[0],
        dt0=None,
        y0=jnp.log(jnp.array([p[name] for name in COUNTS])),
        args=p,
        saveat=diffrax.SaveAt(ts=years - YEARS[0]),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-5),
        max_steps=200,
        throw=False,  # Where it fails the result is infinite, which the search avoids.
        adjoint=diffrax.ForwardMode(),  # A pass for each parameter, not for each residual.
    )
    return jnp.exp(solution.ys)


def residuals(p: dict, pelts: Any) -> jax.Array:
    return populations(p, YEARS) - pelts


def sample_posterior(fit: fracax.FitResult, key: jax.Array, draws: int) -> jax.Array:
    """The covariance is the inverse mass matrix, so NUTS needs no warm-up. The prior is flat."""
    start, unravel = ravel_pytree(fit.x)

    def log_density(row: jax.Array) -> jax.Array:
        return -PELTS.size / 2 * jnp.log(jnp.sum(residuals(unravel(row), PELTS) ** 2))

    # BlackJAX asks for `jax.grad`, which a solve in forward mode does not have.
    @jax.custom_jvp
    def by_forward_mode(row: jax.Array) -> jax.Array:
        return log_density(row)

    by_forward_mode.defjvps(lambda change, value, row: jax.jacfwd(log_density)(row) @ change)
    nuts = blackjax.nuts(by_forward_mode, step_size=0.3, inverse_mass_matrix=fit.cov)

    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        state, _ = nuts.step(key, state)
        return state, state.position

    chain = jax.jit(lambda keys: jax.lax.scan(step, nuts.init(start), keys)[1])
    return chain(jax.random.split(key, draws))


def main(arguments: Sequence[str] | None = None) -> tuple[fracax.FitResult, jax.Array, jax.Array]:
    parser = options.new_parser(__doc__, "calibrate_ode")
    parser.add_argument("--draws", type=options.count, default=2000, help="of NUTS")
    parser.add_argument("--max-evals", type=options.count, default=20_000, help="of the fit")
    args = options.parse(parser, arguments, draws=300, max_evals=5000)
    fit_key, nuts_key = jax.random.split(jax.random.key(args.seed))

    def birth_rate(pelts: jax.Array) -> tuple[jax.Array, fracax.FitResult]:
        fit = fracax.least_squares(
            residuals, LOWER, UPPER, key=fit_key, args=(pelts,), max_evals=args.max_evals
        )
        return fit.x["birth"], fit

    influence, fit = jax.jit(jax.grad(birth_rate, has_aux=True))(PELTS)
    print(fit)
    year, species = np.unravel_index(np.argmax(abs(influence)), PELTS.shape)
    print(
        f"\nA thousand more {COUNTS[species]} in {YEARS[year]:.0f} would move `birth` most, by "
        f"{influence[year, species]:+.4f}.\n"
    )
    draws = sample_posterior(fit, nuts_key, args.draws)
    rows = zip(fit.names, draws.mean(axis=0).tolist(), draws.std(axis=0).tolist(), strict=True)
    print(report.table([{"NUTS": name, "mean": a, "deviation": b} for name, a, b in rows]))

    layout: Any = [["fit", "correlations"], ["residuals", "correlations"]]
    figure, axes = plt.subplot_mosaic(
        layout, figsize=(12, 4.8), height_ratios=[3, 1], width_ratios=[4, 3], layout="constrained"
    )
    pair = axes["fit"], axes["residuals"]
    fracax.plot.fit(fit, populations, YEARS, PELTS, labels=["Hares", "Lynx"], axes=pair)
    for ax in pair:
        ax.set_xticks(YEARS[::5])
    axes["fit"].set_ylabel("Thousands of pelts")
    fracax.plot.correlations(fit, ax=axes["correlations"])
    report.save_figure(args.output / "fit.png", figure)
    return fit, draws, influence


if __name__ == "__main__":
    options.run_script(main)
