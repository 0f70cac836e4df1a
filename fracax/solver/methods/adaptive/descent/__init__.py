"""What `gradient=True` adds: HMC under the true force, and L-BFGS in the box.

Gradients and steps are measured in radii of the starting region.
"""
