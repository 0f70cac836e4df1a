"""One search: its options, its state, its step, when it stops and what it returns."""
