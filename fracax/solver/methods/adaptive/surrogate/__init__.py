"""A Gaussian process that proposes single points, for very short budgets and for idle workers."""
