"""Tools that know nothing of optimization."""
