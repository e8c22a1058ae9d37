"""A plain multilayer perceptron, for a front end that gives a few features."""

import math
from collections.abc import Sequence
from itertools import pairwise

from pydantic import validate_call
from torch import Tensor, nn

from drivewatch.host.networks.layers import Activation, Dropout, Widths, dense_layers, require_size


class Dense(nn.Module):
    """Each hidden layer is batch-normalized, which costs nothing on the target. With none it is a linear classifier.

    Args:
        dense: The widths of the hidden layers, which are batch-normalized. `[]` gives a linear classifier.
        dropout: The dropout before the output layer.
        activation: The activation function, as for `cnn`.
    """

    @validate_call
    def __init__(
        self,
        shape: Sequence[int],
        classes: Sequence[int],
        dense: Widths = (32, 32),
        dropout: Dropout = 0,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        *hidden, last = dense_layers(math.prod(shape), dense, sum(classes), activation, normalize=True)
        self.classify = nn.Sequential(nn.Flatten(), *hidden, nn.Dropout(dropout), last)

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(features)


class EachLine(nn.Module):
    """One perceptron that judges each line by itself, and gives the lines' logits one after the other.

    Args:
        dense: The widths of the hidden layers, which are batch-normalized.
    """

    @validate_call
    def __init__(self, shape: Sequence[int], classes: Sequence[int], dense: Widths = (32, 32)) -> None:
        super().__init__()
        widths, layers = [math.prod(shape[1:]), *dense], list[nn.Module]()
        for inputs, width in pairwise(widths):
            require_size(inputs * width, f"the dense layer of {width}")
            layers += [nn.Conv1d(inputs, width, 1, bias=False), nn.BatchNorm1d(width), nn.ReLU()]
        self.classify = nn.Sequential(*layers, nn.Conv1d(widths[-1], sum(classes), 1))

    def forward(self, lines: Tensor) -> Tensor:
        return self.classify(lines.flatten(2).permute(0, 2, 1)).permute(0, 2, 1).flatten(1)
