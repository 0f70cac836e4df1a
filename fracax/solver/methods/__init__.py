"""The participants that propose points, and the scheduler that gives them turns."""
