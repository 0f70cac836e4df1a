"""What `gradient=True` adds between batches: HMC under the true force, and L-BFGS in the box.

It only ever offers points to the tally, so a useless gradient costs evaluations and nothing else.
Slopes and steps are measured in radii of the starting region.
"""
