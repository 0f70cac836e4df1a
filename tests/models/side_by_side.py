"""Trains a model and its twin in PyTorch, from the same weights, with fractional SGD."""

import torch
from flax import nnx

import fracax
from tests.fractional.torch_reference import Fractional

RATE, NU, STEPS = 0.01, 1.5, 4


def train_both(ours, our_loss, theirs, their_loss):
    """Returns the losses of each. Gradients of mere rounding need a large `eps`."""
    optimizer = fracax.fsgd(RATE, NU, momentum=0.9, caputo_eps=1e-3)
    optimizer = nnx.Optimizer(ours, optimizer, wrt=nnx.Param)
    twin = Fractional(torch.optim.SGD(theirs.parameters(), RATE, momentum=0.9), NU, eps=1e-3)

    @nnx.jit
    def step(model, optimizer):
        loss, gradient = nnx.value_and_grad(our_loss)(model)
        optimizer.update(model, gradient)
        return loss

    def their_step():
        theirs.zero_grad()
        loss = their_loss(theirs)
        loss.backward()
        twin.step()
        return loss.item()

    return [float(step(ours, optimizer)) for _ in range(STEPS)], [
        their_step() for _ in range(STEPS)
    ]
