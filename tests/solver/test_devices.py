"""Eight virtual devices, and two processes, against one device."""

import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import fracax
from tests.solver.objectives import KEY, both_modes, sphere

MESH = jax.make_mesh(
    (2, 4), ("rows", "columns"), (AxisType.Explicit,) * 2, devices=jax.devices("cpu")
)
EVERY_AXIS = PartitionSpec(MESH.axis_names)


def solve(key, centre, **options):
    return fracax.hmc_pso(sphere, [-5] * 3, 5, key=key, args=(centre,), **options)


@both_modes
def test_one_solve_on_a_mesh(adapt):
    size = 8 if adapt else 200
    for max_evals, tolerance in [(2 * size, 1e-5), (100 * size, 1e-3)]:
        # A model that is fitted to a first batch magnifies rounding, so that case is CMA-ES's.
        options = {"adapt": adapt, "max_evals": max_evals, "swarm": tolerance > 1e-5 or not adapt}
        alone, spread = solve(KEY, 1.5, **options), solve(KEY, 1.5, mesh=MESH, **options)
        np.testing.assert_allclose(spread.x, alone.x, atol=tolerance)
        assert spread.nfev == alone.nfev
    assert spread.fun < 1e-6
    assert len(spread.x.devices()) == 8


def test_each_device_evaluates_its_share_only():
    seen = []

    def fun(x, key):
        def count(batch):
            seen.append(len(batch))
            return np.sum(batch**2, axis=1)

        return jax.pure_callback(
            count, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="expand_dims"
        )

    options = {"constraints": lambda x: 1 - x[0], "stochastic": True, "max_evals": 800}
    with jax.set_mesh(MESH):
        result = fracax.hmc_pso(fun, [-5] * 10, 5, key=KEY, mesh=MESH, **options)
    assert result.x[0] >= 1
    assert (set(seen), sum(seen)) == ({2}, result.nfev)


def test_bad_mesh():
    with pytest.raises(ValueError, match="among 8 devices"):
        solve(KEY, 0.0, mesh=MESH, popsize=10)
    with pytest.raises(TypeError, match="make_mesh"):
        solve(KEY, 0.0, mesh=jax.devices())


@pytest.mark.parametrize("way", ["explicit", "automatic", "shard_map"])
def test_a_sharded_batch_of_solves(way):
    mesh = jax.sharding.Mesh(MESH.devices, MESH.axis_names) if way == "automatic" else MESH
    batch, centres = jax.vmap(lambda k, c: solve(k, c, target=1e-8)), jnp.linspace(-4, 4, 16)
    if way == "shard_map":
        batch = jax.shard_map(
            batch, mesh=mesh, in_specs=EVERY_AXIS, out_specs=EVERY_AXIS, check_vma=False
        )
    inputs = jax.device_put((jax.random.split(KEY, 16), centres), NamedSharding(mesh, EVERY_AXIS))
    compiled = jax.jit(batch).lower(*inputs).compile()
    result = compiled(*inputs)
    np.testing.assert_allclose(result.x, np.tile(centres, (3, 1)).T, atol=1e-3)
    assert result.x.addressable_shards[0].data.shape == (2, 3)
    if way == "shard_map":
        assert not re.search("all-reduce|all-gather|collective-permute", compiled.as_text())


PROCESS = """
import sys, jax, jax.numpy as jnp, fracax
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
mesh = jax.make_mesh((jax.device_count(),), ("hosts",))
result = fracax.hmc_pso(
    lambda x: jnp.sum((x - 1.5) ** 2), [-5] * 3, 5, key=jax.random.key(0), target=1e-8, mesh=mesh
)
print("result", mesh.size, int(result.nfev), *result.x.tolist())
"""


def test_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    commands = [[sys.executable, "-c", PROCESS, address, rank] for rank in "01"]
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands
    ]
    try:
        first, second = (p.communicate(timeout=180)[0].split("result")[-1] for p in processes)
    finally:
        for process in processes:
            process.kill()
    assert first == second
    devices, nfev, *x = map(float, first.split())
    assert devices == 2
    assert nfev < 2 * solve(KEY, 1.5, target=1e-8).nfev
    np.testing.assert_allclose(x, 1.5, atol=1e-3)


@pytest.mark.parametrize("way", ["context", "data", "data and mesh"])
def test_an_objective_under_explicit_axes(way):
    def fun(x, rows):
        return jnp.where(rows > 0, x - rows, jnp.zeros_like(rows)).var() + sphere(x, rows.mean(0))

    rows = np.tile(np.float32([1, 2, 3]), (16, 1))
    if way != "context":
        rows = jax.device_put(rows, NamedSharding(MESH, EVERY_AXIS))
    mesh = MESH if way == "data and mesh" else None
    with jax.set_mesh(MESH):
        result = fracax.hmc_pso(fun, [-5] * 3, 5, key=KEY, args=(rows,), target=1e-8, mesh=mesh)
    np.testing.assert_allclose(result.x, [1, 2, 3], atol=1e-3)
