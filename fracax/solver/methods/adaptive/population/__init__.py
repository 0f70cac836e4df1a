"""Differential evolution with a large population that shrinks, after L-SRTDE."""
