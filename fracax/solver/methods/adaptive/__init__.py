"""The participants that tune themselves as they run."""
