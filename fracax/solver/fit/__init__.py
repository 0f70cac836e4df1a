"""`least_squares`: the search with a Gauss-Newton participant, and then error bars."""
