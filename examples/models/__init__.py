"""The networks of the examples, in Flax NNX."""
