"""Keeps finished runs on disk, under a key of everything that produced them."""

import hashlib
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

OUR_RUNS = Path("output/runs")
# In the repository, since they take hours and no change to fracax affects them.
PEER_RUNS = Path(__file__).parent / "peer_runs"
NOT_THE_SOLVER = ("fractional", "loss", "plot.py")


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]


def fingerprint(sources: Iterable[str | Path], packages: Iterable[str] = ()) -> str:
    """Changes with the files' content and the packages' versions, but not with where they lie."""
    texts = [Path(source).read_text(encoding="utf-8") for source in sources]
    return _digest([*texts, *(f"{package} {version(package)}" for package in packages)])


def solver_sources(package: Path) -> list[Path]:
    """By exclusion, so that a new or renamed module counts without being listed."""
    files = sorted(package.rglob("*.py"))
    return [file for file in files if file.relative_to(package).parts[0] not in NOT_THE_SOLVER]


def cached(
    folder: Path, name: str, key: Iterable[object], compute: Callable[[], ArrayLike]
) -> np.ndarray:
    """Calls `compute` unless it has finished before under this name and the key's `repr`."""
    path = folder / f"{name.replace(' ', '-')}-{_digest(key)}.npz"
    if not path.exists():
        result = compute()
        folder.mkdir(parents=True, exist_ok=True)
        # An interrupted write must not pass for a finished run.
        unfinished = path.with_suffix(".part.npz")
        np.savez_compressed(unfinished, result=result)
        unfinished.replace(path)
    with np.load(path) as stored:
        return stored["result"]
