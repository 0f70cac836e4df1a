"""The fractional factor, its Optax transform and the optimizers built on it."""
