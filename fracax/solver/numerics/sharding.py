"""One solve on many devices, and solves inside the user's own sharding."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, PartitionSpec

from fracax.solver.numerics.trees import Tree, select


def spread(evaluate: Callable, mesh: Mesh | None) -> Callable:
    """Gives each device a share of the columns in `evaluate(columns, keys)`.

    Everything else in a solve is cheap, and is repeated on each device.
    """
    if mesh is None:
        return evaluate

    def share(*inputs: Any) -> Any:
        def gather(part: jax.Array) -> jax.Array:
            return jax.lax.all_gather(part, mesh.axis_names, axis=part.ndim - 1, tiled=True)

        return jax.tree.map(gather, evaluate(*inputs))

    # Beside a host callback, JAX refuses a second mesh that differs only in its axes' types.
    axes, current = mesh.axis_names, jax.sharding.get_abstract_mesh()
    # Unchecked, so that the user's objective need not know that it runs under `shard_map`.
    return jax.shard_map(
        share,
        mesh=current if current == auto(mesh).abstract_mesh else auto(mesh),
        in_specs=(PartitionSpec(None, axes), PartitionSpec(axes)),
        out_specs=PartitionSpec(),
        check_vma=False,
    )


def auto(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def automatic(function: Callable) -> Callable:
    """Leaves the inside of a solve to the compiler: explicit axes have no rule for its indexing."""

    @functools.wraps(function)
    def wrapped(*inputs: Any) -> Any:
        meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(inputs)]
        explicit = [m for m in (jax.sharding.get_abstract_mesh(), *meshes) if m.explicit_axes]
        if not explicit:
            return function(*inputs)
        with jax.sharding.use_abstract_mesh(explicit[0]):
            return jax.sharding.auto_axes(function, out_sharding=PartitionSpec())(*inputs)

    return wrapped


def automatic_axes() -> contextlib.AbstractContextManager:
    """The context in which `automatic` calls its function, for tracing a part of it apart."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.explicit_axes:
        return contextlib.nullcontext()
    automatic = dict.fromkeys(mesh.explicit_axes, AxisType.Auto)
    return jax.sharding.use_abstract_mesh(mesh.update_axis_types(automatic))


def varying(tree: Tree) -> Tree:
    """Under the user's `shard_map`, a loop's state must differ between devices from the start."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    return select(jax.lax.axis_index(axes) >= 0, tree, tree) if axes else tree
