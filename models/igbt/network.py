"""One small perceptron, shared by the legs, from a leg's two estimates to its two switches' classes.

Nearly all the error of the two estimates is common to them, so together they tell more than each does alone.
"""

from collections.abc import Sequence

from torch import Tensor, nn


class LegNet(nn.Module):
    def __init__(self, shape: Sequence[int], classes: Sequence[int], widths: Sequence[int] = (32, 16)) -> None:
        super().__init__()
        legs, channels = shape
        layers: list[nn.Module] = []
        for width in widths:
            layers += [nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        self.layers = nn.Sequential(*layers, nn.Conv2d(channels, sum(classes) // legs, 1))

    def forward(self, estimates: Tensor) -> Tensor:
        return self.layers(estimates.unsqueeze(2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
