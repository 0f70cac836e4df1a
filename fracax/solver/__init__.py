"""The solver. Each folder imports only those before it: numerics, problem, methods, search.

Inside this package a batch of points is a `(dims, count)` array, one point a column, so that
arithmetic vectorizes across the batch however few the dimensions.
"""
