"""What is to be solved: the space, the objective, and how evaluations compare."""
