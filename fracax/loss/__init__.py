"""`swarm_loss`: a gradient at a network's outputs from evaluations of the loss alone."""
