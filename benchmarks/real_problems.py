"""Problems with published optima, solved with default settings in float32."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from flax import nnx

import cluster
import fracax
import pressure_vessel
from benchmarks.report import publish

RUNS = 10
TOLERANCE = 1e-3
FAILED = (fracax.Status.NO_FINITE_VALUE, fracax.Status.INFEASIBLE, fracax.Status.INVALID_INPUT)

Solve = Callable[[jax.Array], fracax.Result]


def _solver(fun: Callable, lower: Any, upper: Any, **options: Any) -> Solve:
    return lambda key: fracax.hmc_pso(fun, lower, upper, key=key, **options)


def speed_reducer() -> Solve:
    """Golinski's gearbox. The pinion has a whole number of teeth."""

    def weight(x: jax.Array) -> jax.Array:
        b, m, z, l1, l2, d1, d2 = x
        gears = 0.7854 * b * m**2 * (3.3333 * z**2 + 14.9334 * z - 43.0934)
        shafts = 7.4777 * (d1**3 + d2**3) + 0.7854 * (l1 * d1**2 + l2 * d2**2)
        return gears - 1.508 * b * (d1**2 + d2**2) + shafts

    def limits(x: jax.Array) -> list[jax.Array]:
        b, m, z, l1, l2, d1, d2 = x
        return [
            27 - b * m**2 * z,
            397.5 - b * (m * z) ** 2,
            1.93 * l1**3 - m * z * d1**4,
            1.93 * l2**3 - m * z * d2**4,
            jnp.sqrt((745 * l1 / (m * z)) ** 2 + 16.9e6) - 110 * d1**3,
            jnp.sqrt((745 * l2 / (m * z)) ** 2 + 157.5e6) - 85 * d2**3,
            m * z - 40,
            5 * m - b,
            b - 12 * m,
            1.5 * d1 + 1.9 - l1,
            1.1 * d2 + 1.9 - l2,
        ]

    lower, upper = [2.6, 0.7, 17, 7.3, 7.3, 2.9, 5], [3.6, 0.8, 28, 8.3, 8.3, 3.9, 5.5]
    return _solver(weight, lower, upper, constraints=limits, integer=np.arange(7) == 2)


def spring() -> Solve:
    """The lightest tension spring: wire diameter, coil diameter, coils."""

    def limits(x: jax.Array) -> list[jax.Array]:
        d, coil, n = x
        shear = (4 * coil**2 - d * coil) / (12566 * (coil * d**3 - d**4)) + 1 / (5108 * d**2)
        return [
            1 - coil**3 * n / (71785 * d**4),
            shear - 1,
            coil**2 * n - 140.45 * d,
            d + coil - 1.5,
        ]

    def weight(x: jax.Array) -> jax.Array:
        return (x[2] + 2) * x[1] * x[0] ** 2

    return _solver(weight, [0.05, 0.25, 2], [2, 1.3, 15], constraints=limits)


def heat_exchangers() -> Solve:
    """CEC 2006's g10: six active constraints whose scales span eight decades."""

    def limits(x: jax.Array) -> list[jax.Array]:
        a1, a2, a3, t1, t2, u1, u2, u3 = x
        return [
            0.0025 * (t1 + u1) - 1,
            0.0025 * (t2 + u2 - t1) - 1,
            0.01 * (u3 - t2) - 1,
            833.33252 * t1 + 100 * a1 - a1 * u1 - 83333.333,
            1250 * (t2 - t1) + a2 * (t1 - u2),
            1250000 - 2500 * t2 + a3 * (t2 - u3),
        ]

    lower, upper = [100, 1000, 1000, *[10] * 5], [*[10000] * 3, *[1000] * 5]
    return _solver(lambda x: x[:3].sum(), lower, upper, constraints=limits)


def power_dispatch() -> Solve:
    """CEC 2006's g05: three nonlinear equalities."""

    def balance(x: jax.Array) -> list[jax.Array]:
        def flow(first: jax.Array, second: jax.Array) -> jax.Array:
            return 1000 * (jnp.sin(first - 0.25) + jnp.sin(second - 0.25))

        p1, p2, a, b = x
        return [flow(-a, -b) + 894.8 - p1, flow(a, a - b) + 894.8 - p2, flow(b, b - a) + 1294.8]

    return _solver(
        lambda x: 3 * x[0] + 1e-6 * x[0] ** 3 + 2 * x[1] + 2e-6 / 3 * x[1] ** 3,
        [0, 0, -0.55, -0.55],
        [1200, 1200, 0.55, 0.55],
        constraints=lambda x: jnp.abs(x[2] - x[3]) - 0.55,
        equalities=balance,
    )


def _fit(model: Callable, inputs: Any, outputs: Any, lower: Any, upper: Any) -> Solve:
    """Solved in float32 but judged in float64, since rounding alone moves these sums by 0.3%."""

    def squares(b: jax.Array) -> jax.Array:
        return jnp.sum((model(b, jnp.asarray(inputs, float)) - jnp.asarray(outputs)) ** 2)

    def solve(key: jax.Array) -> fracax.Result:
        result = fracax.hmc_pso(squares, lower, upper, key=key)
        with jax.enable_x64():
            return dataclasses.replace(
                result, fun=squares(result.x.astype(float)).astype("float32")
            )

    return solve


def misra() -> Solve:
    """NIST StRD Misra1a, an adsorption isotherm: the parameters are 239 and 0.00055."""
    pressure = [77.6, 114.9, 141.1, 190.8, 239.9, 289, 332.8, 378.4, 434.8, 477.3, 536.8, 593.1]
    volume = [10.07, 14.73, 17.94, 23.93, 29.61, 35.18, 40.02, 44.82, 50.76, 55.05, 61.01, 66.4]
    data = [*pressure, 689.1, 760], [*volume, 75.47, 81.78]
    return _fit(lambda b, x: -b[0] * jnp.expm1(-b[1] * x), *data, 0, [1e4, 1])


def meyer() -> Solve:
    """NIST StRD MGH10, a thermistor: the parameters are 0.0056, 6181 and 345."""
    ohms = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427]
    data = np.arange(50, 130, 5), [*ohms, 3820, 3307, 2872]
    return _fit(lambda b, x: b[0] * jnp.exp(b[1] / (x + b[2])), *data, 0, [1, 1e5, 1e4])


def cart_pole() -> tuple[Solve, float]:
    """A Flax network balances a linearized cart-pole. Riccati's equation gives the least cost."""
    dynamics = np.eye(4) + 0.1 * np.array(
        [[0, 1, 0, 0], [0, 0, -0.7, 0], [0, 0, 0, 1], [0, 0, 16, 0]]
    )
    push = 0.1 * np.array([[0], [1], [0], [-1.5]])
    starts = 0.2 * np.eye(4)
    to_go = scipy.linalg.solve_discrete_are(dynamics, push, np.eye(4), 0.1 * np.eye(1))
    layer = functools.partial(nnx.Linear, use_bias=False, rngs=nnx.Rngs(0))
    graph, weights = nnx.split(nnx.Sequential(layer(4, 4), nnx.tanh, layer(4, 1)))

    def cost(weights: nnx.State) -> jax.Array:
        policy = nnx.merge(graph, weights)

        def advance(state: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            force = policy(state)
            return state @ dynamics.T + force @ push.T, jnp.sum(state**2) + 0.1 * jnp.sum(force**2)

        end, costs = jax.lax.scan(advance, jnp.asarray(starts), length=20)
        return costs.sum() + jnp.sum(end @ to_go * end)

    return _solver(cost, None, None, x0=weights, scale=1), np.trace(starts @ to_go @ starts)


def problems() -> dict[str, tuple[Solve, float]]:
    return {
        "Pressure vessel: 4 variables, 2 whole": (pressure_vessel.solve, pressure_vessel.OPTIMUM),
        "Speed reducer: 7 variables, 1 whole, 11 constraints": (speed_reducer(), 2994.471066),
        "Spring: 3 variables, 4 constraints": (spring(), 0.01266523),
        "Heat exchangers (g10): 6 active constraints": (heat_exchangers(), 7049.248021),
        "Power dispatch (g05): 3 equalities": (power_dispatch(), 5126.496714),
        "NIST Misra1a fit": (misra(), 0.12455138894),
        "NIST MGH10 fit": (meyer(), 87.945855171),
        "13 Lennard-Jones atoms": (cluster.solve, cluster.OPTIMUM),
        "The same, `gradient=True`": (
            functools.partial(cluster.solve, gradient=True),
            cluster.OPTIMUM,
        ),
        "Cart-pole policy: a Flax network, no bounds": cart_pole(),
    }


def errors(solve: Solve, optimum: float, runs: int) -> np.ndarray:
    """Each run's relative distance from the optimum; infinite where it found nothing feasible."""
    results = [solve(jax.random.key(seed)) for seed in range(runs)]
    return np.array(
        [np.inf if int(r.status) in FAILED else abs(r.fun / optimum - 1) for r in results]
    )


def main() -> None:
    rows = []
    for name, (solve, optimum) in problems().items():
        error = errors(solve, optimum, RUNS)
        within = f"{np.sum(error <= TOLERANCE)} of {RUNS}"
        rows.append([name, f"{optimum:.7g}", within, f"{np.median(error):.0e}"])
    publish("real-problems", ["Problem", "Optimum", "Within 0.1%", "Median error"], rows)


if __name__ == "__main__":
    main()
