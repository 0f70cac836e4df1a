"""Benchmarks of `least_squares`."""

import os

# Lineax would raise wherever an implicit solver's derivative fails. Equinox reads this on import.
os.environ.setdefault("EQX_ON_ERROR", "nan")
