from flax import nnx


class Small(nnx.Module):
    """Has batch statistics like the ResNet, but compiles at once.

    They are the pixels', so they do not lag behind the weights, which would make accuracy erratic.
    """

    def __init__(self):
        self.linear = nnx.Linear(784, 10, rngs=nnx.Rngs(0))
        self.norm = nnx.BatchNorm(1, momentum=0.9, rngs=nnx.Rngs(0))

    def __call__(self, images, train):
        return self.linear(self.norm(images / 255, use_running_average=not train).reshape(-1, 784))
