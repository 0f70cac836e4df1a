"""The checkpoint of `minimize`: a folder with the search, and each evaluation since it was saved.

`evaluations.bin` has a row of little-endian float64 for each: its number, its point as participants
see it and as the user does, and its outputs.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fracax.solver.search.checkpoint import files
from fracax.solver.search.singles import storage
from fracax.solver.search.singles.desk import Desk
from fracax.solver.search.state import Search

_SAVING_SHARE = 0.05  # Of the time. The rows keep what a rarer save would lose.


class Journal:
    def __init__(self, path: str | os.PathLike, names: Any):
        self._folder, self._names, self._next_save = Path(path).expanduser(), names, 0.0
        if self._folder.is_file():
            raise ValueError(f"`checkpoint` must be a folder, but {path} is a file.")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._rows = self._folder / "evaluations.bin"

    def open(self, like: Callable[..., Search]) -> Desk | None:
        """`like` takes the numbers of constraints and equalities, and the batch's size."""
        if not (self._folder / files.NAME_IN_FOLDER).exists():
            return None
        stored = files.read(self._folder)
        if (names := stored.description.get("names")) != self._names:
            raise ValueError(
                f"{self._folder} is from another problem: its `bounds` had the parameters and "
                f"choices {names}, and these have {self._names}."
            )
        problem = stored.description["problem"]
        search = like(
            *(problem[f"`{n}`"] for n in ("num_constraints", "num_equalities", "popsize"))
        )
        desk = storage.reopen(search, stored, self._folder)
        desk.recall()
        size = desk.record.points[0].size
        width = 1 + size + len(desk.record.outputs[0])
        numbers = np.fromfile(self._rows, "<f8") if self._rows.exists() else np.zeros(0)
        # The last row may have been cut short.
        for row in numbers[: len(numbers) // width * width].reshape(-1, width):
            if row[0] == len(desk.record):
                desk.tell(row[1 : 1 + size].reshape(2, -1), row[1 + size :])
        return desk

    def note(self, desk: Desk) -> None:
        """Keeps the latest evaluation."""
        if time.perf_counter() >= self._next_save:
            return self.save(desk)
        record = desk.record
        row = np.r_[len(record) - 1, record.points[-1].ravel(), record.outputs[-1]]
        with self._rows.open("ab") as stream:
            return row.astype("<f8").tofile(stream)

    def save(self, desk: Desk) -> None:
        start = time.perf_counter()
        description, arrays = storage.contents(desk)
        files.write(self._folder, files.Contents(description | {"names": self._names}, arrays))
        self._rows.unlink(missing_ok=True)
        self._next_save = start + (time.perf_counter() - start) / _SAVING_SHARE
