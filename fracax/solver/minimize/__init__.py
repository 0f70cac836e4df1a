"""`minimize`: the solver for plain Python functions."""
