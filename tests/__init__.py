"""A regular package, or the `tests` that some benchmark peers install would hide it."""
