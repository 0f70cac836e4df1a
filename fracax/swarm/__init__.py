"""The swarm solver."""
