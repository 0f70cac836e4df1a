"""The paper's PyTorch formulation: scale each gradient, then call the stock optimizer."""

import math

import torch


class Fractional:
    def __init__(self, optimizer, nu, basis="gradient", eps=1e-6):
        self.optimizer, self.nu, self.basis, self.eps = optimizer, nu, basis, eps
        self.previous, self.squares, self.steps = {}, {}, 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for group in self.optimizer.param_groups:
            for weight in group["params"]:
                weight.grad *= self.factor(weight)
                self.previous[weight] = weight.clone()
        self.optimizer.step()

    def factor(self, weight):
        if self.basis == "step" and weight not in self.previous:
            return 1.0
        if self.basis == "step":
            base = weight - self.previous[weight]
        elif self.basis == "rms":
            self.squares[weight] = 0.999 * self.squares.get(weight, 0) + 0.001 * weight.grad**2
            base = (self.squares[weight] / (1 - 0.999**self.steps)).sqrt()
        else:
            base = weight.grad if self.basis == "gradient" else weight
        return (base.abs() + self.eps) ** (1 - self.nu) / math.gamma(2 - self.nu)
