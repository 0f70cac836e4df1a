"""Models as PyTorch keeps them: folders with a `model.safetensors`, here or on the Hub."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx

CONFIG, WEIGHTS = "config.json", "model.safetensors"
# What PyTorch calls each kind of array.
_ARRAYS = dict.fromkeys(("kernel", "scale", "embedding"), "weight")
_ARRAYS |= {"mean": "running_mean", "var": "running_var"}

Model = TypeVar("Model", bound=nnx.Module)
Weights = dict[str, np.ndarray]


def locate(name: str | os.PathLike, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """A folder of the user's, or else a model of the Hugging Face Hub, downloaded once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            files = [*needed, *optional]
            folder = Path(huggingface_hub.snapshot_download(str(name), allow_patterns=files))
        except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
            raise FileNotFoundError(
                f"{name} is no folder, and cannot be downloaded: {error}\n"
                f"A folder with {' and '.join(needed)} will do."
            ) from error
    if missing := [file for file in needed if not (folder / file).is_file()]:
        raise FileNotFoundError(f"{name} has no {' and no '.join(missing)}.")
    return folder


def read(folder: Path) -> Weights:
    try:
        return safetensors.numpy.load_file(folder / WEIGHTS)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{folder / WEIGHTS} is cut off or damaged: {error}") from error


def fill(build: Callable[[], Model], weights: Weights, names: dict[str, str]) -> Model:
    """The model that `build` would make, with these weights. `names` translates its attributes."""

    def stored(path: tuple, blank: nnx.Variable) -> nnx.Variable:
        name = _stored_name(path, names)
        if name not in weights:
            raise ValueError(f"The checkpoint is of another model: it has no `{name}`.")
        array = weights[name]
        if path[-1] == "kernel":  # PyTorch has the outputs first, and then the inputs.
            array = np.moveaxis(array, (0, 1), (-1, -2))
        if array.shape != blank.shape:
            raise ValueError(
                f"The checkpoint is of another model: `{name}` has shape {weights[name].shape}."
            )
        return type(blank)(jnp.asarray(array, jnp.float32))

    graph, blanks = nnx.split(nnx.eval_shape(build))
    return nnx.merge(graph, nnx.map_state(stored, blanks))


def export(model: nnx.Module, names: dict[str, str]) -> Weights:
    """The inverse of `fill`."""
    weights = {}
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        array = jax.device_get(variable[...])
        array = np.moveaxis(array, (-1, -2), (0, 1)) if path[-1] == "kernel" else array
        weights[_stored_name(path, names)] = np.ascontiguousarray(array)
    return weights


def write(folder: str | os.PathLike, weights: Weights, config: str) -> None:
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    # Any earlier weights stay whole until these are.
    draft = folder / f".{WEIGHTS}.partial"
    safetensors.numpy.save_file(weights, draft, metadata={"format": "pt"})
    draft.replace(folder / WEIGHTS)
    (folder / CONFIG).write_text(config, encoding="utf-8")


def _stored_name(path: tuple, names: dict[str, str]) -> str:
    """A key of `names` is one attribute, or a run of them."""
    name = ".".join(["", *map(str, path[:-1]), _ARRAYS.get(path[-1], path[-1]), ""])
    for ours, theirs in names.items():
        name = name.replace(f".{ours}.", f".{theirs}.")
    return name.strip(".")
