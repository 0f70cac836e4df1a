"""`hmc_pso` under `jit`, `vmap` and `jax.export`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fracax
from fracax import Status, stepwise
from tests.solver.objectives import KEY, both_modes, rastrigin, sphere


@both_modes
def test_seeds(adapt):
    def solve(key):
        return fracax.hmc_pso(rastrigin, [-5] * 4, 5, key=key, max_evals=400, adapt=adapt)

    chex.assert_trees_all_equal(solve(KEY), solve(jax.random.key(0)), solve(jax.random.PRNGKey(0)))
    assert (solve(KEY).x != solve(jax.random.key(1)).x).any()


@both_modes
def test_new_values_compile_nothing(adapt, compilations):
    def solve(n, key):
        return fracax.hmc_pso(
            sphere,
            [-n] * 7,
            n + 0.5,
            key=key,
            args=(n / 2,),
            max_evals=400 * n,
            target=1 / n,
            adapt=adapt,
        )

    keys = list(jax.random.split(KEY))
    solve(1, keys[0])
    assert compilations
    compilations.clear()
    solve(2, keys[1])
    assert not compilations


@both_modes
def test_hundreds_of_problems(adapt):
    centres = np.random.default_rng(0).uniform(-100, 100, (200, 2)).astype(np.float32)
    data = centres.copy()
    data[7] = np.nan

    def solve(key, lower, centre):
        return fracax.hmc_pso(
            sphere, lower, lower + 3, key=key, args=(centre,), target=1e-6, adapt=adapt
        )

    result = jax.jit(jax.vmap(solve))(jax.random.split(KEY, 200), centres - 1, data)
    assert result.status[7] == Status.NO_FINITE_VALUE
    assert result.success.sum() == 199
    np.testing.assert_allclose(np.delete(result.x, 7, 0), np.delete(centres, 7, 0), atol=1.1e-3)
    assert np.median(result.nfev) < result.nfev[7] / 4


@pytest.mark.parametrize(
    "options", [{"swarm": False}, {"adapt": False}, {"gradient": True}], ids=str
)
def test_nested_vmap_equals_separate_solves(x64, options):
    def solve(key, target):
        return fracax.hmc_pso(
            rastrigin, [-5] * 3, 4, key=key, target=target, max_evals=1200, **options
        )

    keys, targets = jax.random.split(KEY), jnp.array([30.0, 2.5])
    batched = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))(keys, targets)
    for i, j in np.ndindex(2, 2):
        alone = solve(keys[i], targets[j])
        np.testing.assert_allclose(batched.fun[i, j], alone.fun, atol=1e-6)
        assert batched.status[i, j] == alone.status


@pytest.mark.parametrize("dims", [3, 10])
def test_a_problem_is_unaffected_by_its_company(dims):
    """Descents magnify rounding, so the default is compared within one program, bit for bit."""

    def solve(key, max_evals):
        state = stepwise.init([-5] * dims, 4, key=key, max_evals=max_evals)
        return stepwise.run(state, rastrigin).search

    solve, keys = jax.jit(jax.vmap(solve)), jax.random.split(KEY, 3)
    alone = solve(keys[np.zeros(3, int)], np.full(3, 5000 * dims))
    among = solve(keys, np.array([5000, 70, 9000]) * dims)
    parts = [(s.incumbent, s.counters, s.seats, s.points) for s in (alone, among)]
    chex.assert_trees_all_equal(*jax.tree.map(lambda leaf: leaf[0], parts))


def test_chunks_bound_memory_and_keep_the_result():
    data = jnp.linspace(0, 1, 300)

    def costly(x):
        matrix = jnp.sin(x[0] * data[:, None] + x[1] * data[None])
        return jnp.linalg.slogdet(matrix + 300 * jnp.eye(300))[1]  # XLA cannot fuse this away.

    def compiled(chunk_size):
        def solve(key):
            return fracax.hmc_pso(
                costly, [0, 0], 3, key=key, popsize=50, max_evals=100, chunk_size=chunk_size
            )

        return jax.jit(solve).lower(KEY).compile()

    whole, chunked = compiled(None), compiled(4)
    assert (
        chunked.memory_analysis().temp_size_in_bytes
        < whole.memory_analysis().temp_size_in_bytes / 4
    )
    np.testing.assert_allclose(chunked(KEY).fun, whole(KEY).fun, rtol=1e-3)


@both_modes
def test_large_populations(adapt):
    result = fracax.hmc_pso(
        sphere, [-5] * 4, 6, key=KEY, popsize=4096, max_evals=400_000, adapt=adapt
    )
    assert result.nfev >= 4096 * result.nit
    assert result.fun < 1e-8


def everything(key, adapt, **options):
    def fun(x, *key):
        return (
            sphere(x["a"], 1.0)
            + sphere(x["n"], 2.2)
            + sum(0.01 * jax.random.normal(k) for k in key)
        )

    return fracax.hmc_pso(
        fun,
        {"a": [-3, -3], "n": 0},
        {"a": None, "n": 9},
        key=key,
        x0={"a": [0, 0], "n": 7},
        scale=2,
        integer={"a": False, "n": True},
        constraints=lambda x: x["a"][0] - 0.5,
        history=8,
        chunk_size=4,
        adapt=adapt,
        **options,
    )


@both_modes
@pytest.mark.parametrize("option", ["stochastic", "gradient"])
def test_features_work_together(adapt, option):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        solve = jax.jit(jax.vmap(lambda key: everything(key, adapt, **{option: True})))
        result = solve(jax.random.split(KEY, 3))
    assert result.success.all()
    np.testing.assert_array_equal(result.x["n"], 2)
    np.testing.assert_allclose(result.x["a"], [[0.5, 1]] * 3, atol=0.1)


@both_modes
def test_lowers_for_accelerators(adapt):
    solve = jax.jit(lambda key: everything(key, adapt, gradient=True).x)
    module = jax.export.export(solve, platforms=["cuda", "tpu"])(KEY).mlir_module()
    assert "f64" not in module
    assert "callback" not in module
