"""Descents to the bottom of a basin: on a fitted model, on differences, or on gradients.

Gradients and steps are measured in radii of the starting region.
"""
