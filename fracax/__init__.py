"""Fractional-order optimizers and a Hamiltonian particle swarm solver for JAX."""

from fracax.fractional.optimizers import fadadelta, fadam, fadamw, fadan, frmsprop, fsgd
from fracax.fractional.transform import ScaleByCaputoState, scale_by_caputo

__all__ = [
    "ScaleByCaputoState",
    "fadadelta",
    "fadam",
    "fadamw",
    "fadan",
    "frmsprop",
    "fsgd",
    "scale_by_caputo",
]
