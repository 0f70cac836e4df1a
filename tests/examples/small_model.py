from flax import nnx


class Small(nnx.Module):
    """Has batch statistics like the ResNet, but compiles at once."""

    def __init__(self):
        self.linear = nnx.Linear(784, 10, rngs=nnx.Rngs(0))
        self.norm = nnx.BatchNorm(10, momentum=0.9, rngs=nnx.Rngs(0))

    def __call__(self, images, train):
        return self.norm(self.linear(images.reshape(-1, 784)), use_running_average=not train)
