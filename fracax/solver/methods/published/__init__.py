"""HMC-PSO as published: `adapt=False`."""
