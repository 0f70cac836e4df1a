"""CMA-ES with mirrored sampling and restarts. Its points are the HMC particles on orbits."""
