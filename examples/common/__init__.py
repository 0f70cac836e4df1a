"""Data, options, training and reporting that the examples share."""
