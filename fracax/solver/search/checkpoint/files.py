"""Checkpoint files. Format 2 is a NumPy archive: JSON under `description`, and named arrays."""

import io
import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

FORMAT = 2
# Where `path` is a folder, such as a checkpoint of format 1, the file goes inside it.
NAME_IN_FOLDER = "search.npz"


class Contents(NamedTuple):
    description: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write(path: str | os.PathLike, contents: Contents) -> None:
    file = _locate(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}.partial")
    description = np.array(json.dumps({"format": FORMAT, **contents.description}))
    try:
        with draft.open("xb") as stream:
            np.savez(stream, description=description, **contents.arrays)  # type: ignore[arg-type]
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike) -> Contents:
    """A checkpoint of format 1 has that number for its whole description."""
    file = _locate(path)
    if not file.exists() and (file.parent / "_METADATA").exists():
        return Contents({"format": 1}, _read_orbax(file.parent))
    with file.open("rb") as stream:
        try:
            # Every entry has a checksum, which reading it verifies.
            with zipfile.ZipFile(stream) as archive:
                arrays = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
            description = json.loads(arrays.pop("description").item())
            number = description["format"]
        except Exception as error:
            raise ValueError(f"{file} is damaged, or is not a checkpoint: {error!r}") from error
    if number != FORMAT:
        raise ValueError(f"{file} is of format {number}, which needs a newer fracax.")
    return Contents(description, arrays)


def _locate(path: str | os.PathLike) -> Path:
    resolved = Path(path).expanduser().resolve()
    return resolved / NAME_IN_FOLDER if resolved.is_dir() else resolved


def _read_orbax(folder: Path) -> dict[str, np.ndarray]:
    try:
        import orbax.checkpoint as ocp
    except ImportError as error:
        raise ImportError(
            f"Orbax wrote {folder}: install `orbax-checkpoint` to read it."
        ) from error
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            stored = checkpointer.metadata(folder).item_metadata.tree
            # As NumPy arrays, since the devices that wrote it may be gone.
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
            return named_leaves(checkpointer.restore(folder, restore_args=as_numpy))
    except Exception as error:
        raise ValueError(f"{folder} is damaged, or is not a checkpoint: {error!r}") from error


def named_leaves(tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in pairs}
