"""A search by single points, as the arrays of a checkpoint."""

import os

import jax
import numpy as np

from fracax.solver.search.checkpoint import restore
from fracax.solver.search.checkpoint.files import Contents, named_leaves
from fracax.solver.search.portable import in_python, to_numpy
from fracax.solver.search.singles.desk import Desk, Ticket
from fracax.solver.search.state import Search

_NUMBERS = ("absorbed", "earlier", "is_modelling", "lanes", "reopened")


def contents(desk: Desk) -> Contents:
    description, arrays = restore.contents(to_numpy(desk.search))
    own = {
        "points": np.array(desk.record.points),
        "outputs": np.array(desk.record.outputs),
        "out": np.array([ticket.point for ticket in desk.tickets]),
        "model": to_numpy((desk.seed, desk.fit)),
    }
    numbers = {name: getattr(desk, name) for name in _NUMBERS}
    numbers["out"] = [ticket.lane for ticket in desk.tickets]
    return Contents(description | {"desk": numbers}, arrays | named_leaves({"desk": own}))


def reopen(like: Search, stored: Contents, path: str | os.PathLike) -> Desk:
    with in_python():
        desk = Desk(to_numpy(restore.restore(like, stored, path)))
    numbers, arrays, model = stored.description["desk"], stored.arrays, (desk.seed, desk.fit)
    vars(desk).update({name: numbers[name] for name in _NUMBERS})
    for point, outputs in zip(arrays["desk.points"], arrays["desk.outputs"], strict=True):
        desk.record.add(point, outputs)
    desk.tickets = list(map(Ticket, arrays["desk.out"], numbers["out"]))
    leaves = [arrays[name] for name in named_leaves({"desk": {"model": model}})]
    desk.seed, desk.fit = jax.tree.unflatten(jax.tree.structure(model), leaves)
    return desk
