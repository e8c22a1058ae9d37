"""What the stock networks share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

MAX_WEIGHTS = 1 << 24
"""In one layer: the most values that the compiler takes in a tensor."""

Width = Annotated[int, Field(ge=1, le=4096, strict=True)]
Widths = Annotated[Sequence[Width], Field(max_length=16)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Activation = Literal["relu", "clipped_relu", "leaky_relu", "tanh"]

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "clipped_relu": partial(nn.ReLU6, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, 0.01, inplace=True),
    "tanh": nn.Tanh,
}


def require_size(weights: int, layer: str) -> None:
    if weights > MAX_WEIGHTS:
        raise ValueError(
            f"{layer} needs {weights} weights, over the limit of {MAX_WEIGHTS}; make it or its input smaller"
        )


def dense_layers(
    inputs: int, widths: Sequence[int], logits: int, activation: Activation, normalize: bool
) -> list[nn.Module]:
    """The hidden layers, and then the one that gives the logits."""
    layers: list[nn.Module] = []
    for width in widths:
        require_size(inputs * width, f"the dense layer of {width}")
        layers.append(nn.Linear(inputs, width, bias=not normalize))
        layers += [nn.BatchNorm1d(width)] if normalize else []
        layers.append(ACTIVATIONS[activation]())
        inputs = width
    require_size(inputs * logits, "the last layer")
    return [*layers, nn.Linear(inputs, logits)]
