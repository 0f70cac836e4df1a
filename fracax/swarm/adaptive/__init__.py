"""The default method: HMC-PSO's two parts, tuned while they run."""
