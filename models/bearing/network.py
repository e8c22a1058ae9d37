"""A small CNN that averages over time only, since where a pattern lies in frequency tells the faults apart."""

from collections.abc import Sequence

from torch import Tensor, nn


class BandNet(nn.Module):
    def __init__(
        self, shape: Sequence[int], classes: Sequence[int], widths: Sequence[int] = (8, 16, 32), dropout: float = 0.1
    ) -> None:
        super().__init__()
        _, bands, channels = shape
        layers: list[nn.Module] = []
        for width in widths:
            layers += [nn.Conv2d(channels, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            bands, channels = (bands + 1) // 2, width
        self.features = nn.Sequential(*layers)
        self.classify = nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(bands * channels, sum(classes)))

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images.permute(0, 3, 1, 2)).mean(dim=2, keepdim=True))
