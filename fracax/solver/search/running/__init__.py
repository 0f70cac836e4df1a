"""The compiled loop, and what drives and watches it."""
