"""The published algorithm in plain PyTorch, from its equations."""

import types

import numpy as np
import torch


def serial_leapfrog(q, p, force, h, steps):
    path = []
    for _ in range(steps):
        p = p + h / 2 * force(q)
        q = q + h * p
        p = p + h / 2 * force(q)
        path.append(q)
    return path, p


class Reference:
    """One particle and one leapfrog step at a time."""

    def __init__(self, fun, points, size, h, bound):
        self.fun, self.h, self.bound, self.path = fun, h, bound, list(points[size:])
        zero = torch.zeros_like(points[0])
        self.particles = [
            types.SimpleNamespace(x=x, v=zero, m=zero, best=(np.inf, x)) for x in points[:size]
        ]
        self.hmc = types.SimpleNamespace(q=None, energy=np.inf, kinetic=0, luck=1, best=(np.inf,))
        self.best, self.decisions, self.bounces = (np.inf, None), [], 0

    def evaluate(self):
        visits = [(particle, particle.x) for particle in self.particles]
        visits += [(self.hmc, q) for q in self.path]
        values = [self.fun(x) for _, x in visits]
        for (owner, x), value in zip(visits, values, strict=True):
            if value < owner.best[0]:
                owner.best = (value, x)
            if value < self.best[0]:
                self.best = (value, x)
        if self.path:
            accept = self.hmc.luck <= np.exp(self.hmc.energy - values[-1] - self.hmc.kinetic)
            self.decisions.append(accept)
            if accept:
                self.hmc.q, self.hmc.value = self.path[-1], values[-1]
        return values

    def move(self, pulls, hmc_draws, noise):
        g = self.best[1]
        for particle, (r1, r2) in zip(self.particles, pulls.reshape(2, -1).T, strict=True):
            x, b = particle.x, particle.best[1]
            particle.m = 0.5 * particle.m + 0.5 * particle.v
            v = particle.m + 0.9 * r1 * (b - x) + 0.8 * r2 * (g - x)
            free = x + v
            self.bounces += int((free.abs() > self.bound).sum())
            bounced = torch.where(
                free.abs() > self.bound, 2 * self.bound * free.sign() - free, free
            )
            particle.x = bounced.clamp(-self.bound, self.bound)
            particle.v = particle.x - x
        if self.path:
            hmc, (r1, r2, luck), steps = self.hmc, hmc_draws, len(self.path)
            p = min(self.particles, key=lambda particle: particle.best[0]).v + noise

            def force(q):
                return (2 * r1 * (hmc.best[1] - q) + 2 * r2 * (g - q)) / (steps * self.h)

            path, last = serial_leapfrog(hmc.q, p, force, self.h, steps)
            self.path = [q.clamp(-self.bound, self.bound) for q in path]
            hmc.energy, hmc.kinetic = hmc.value + float(p @ p) / 2, float(last @ last) / 2
            hmc.luck = float(luck)
        return torch.stack([particle.x for particle in self.particles] + self.path)
