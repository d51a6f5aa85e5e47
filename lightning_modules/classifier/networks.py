"""The classifier's networks, each built from the shape of one input and the number of classes.

None has BatchNorm or an in-place activation, so all can train with per-record privacy. Max pooling
comes before the activation, which gives the same values for less work.
"""

import math
from collections.abc import Callable

from torch import nn

Shape = tuple[int, ...]


def linear(shape: Shape, classes: int) -> nn.Sequential:
    layer = nn.Linear(math.prod(shape), classes)
    for weights in layer.parameters():
        nn.init.zeros_(weights)  # the loss is convex, and a random start is only more noise
    return nn.Sequential(nn.Flatten(), layer)


def mlp(shape: Shape, classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), 200),
        nn.ReLU(),
        nn.Linear(200, 200),
        nn.ReLU(),
        nn.Linear(200, classes),
    )


def tanh_cnn(shape: Shape, classes: int) -> nn.Sequential:
    """Few weights and bounded activations: both suit training with noise."""
    channels, side, _ = shape
    return nn.Sequential(
        nn.Conv2d(channels, 16, 5, stride=2, padding=2),
        nn.Tanh(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(32 * ((side + 1) // 4) ** 2, classes),
    )


def pfl_cnn(shape: Shape, classes: int) -> nn.Sequential:
    """The layers and initialisation of pfl-research's CIFAR-10 benchmark."""
    channels, side, _ = shape
    network = nn.Sequential(
        nn.Conv2d(channels, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.Linear(64 * ((side - 4) // 2) ** 2, 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, classes),
    )
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
    return network


def opacus_cnn(shape: Shape, classes: int) -> nn.Sequential:
    """The layers of Opacus's MNIST example."""
    channels, side, _ = shape
    return nn.Sequential(
        nn.Conv2d(channels, 16, 8, stride=2, padding=3),
        nn.MaxPool2d(2, stride=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2),
        nn.MaxPool2d(2, stride=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * ((side // 2 - 5) // 2) ** 2, 32),
        nn.ReLU(),
        nn.Linear(32, classes),
    )


NETWORKS: dict[str, Callable[[Shape, int], nn.Sequential]] = {
    network.__name__: network for network in (tanh_cnn, linear, mlp, pfl_cnn, opacus_cnn)
}
FLAT_NETWORKS = ("linear", "mlp")  # those that also take a vector of features
