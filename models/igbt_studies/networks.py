"""The networks that the paper sets beside CWT-MTNet. All end in its shared dense layer and heads."""

from collections.abc import Sequence

from torch import Tensor, nn

from drivewatch.codegen.errors import InputError
from drivewatch.models.igbt_cwt.network import BLOCKS


class _MultiTask(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], width: int, classes: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.heads = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, sum(classes)))

    def forward(self, images: Tensor) -> Tensor:
        return self.heads(self.features(images.permute(0, 3, 1, 2)))


class BaselineCnn(_MultiTask):
    """Four blocks of convolution and pooling. The widths, which give the paper's 425 K parameters, and the first
    block's stride are our choice."""

    def __init__(self, shape: Sequence[int], classes: Sequence[int], dropout: float = 0.05) -> None:
        layers: list[nn.Module] = []
        width = shape[-1]
        for channels, stride in ((32, 2), (64, 1), (128, 1), (256, 1)):
            layers += [*_normalized(nn.Conv2d(width, channels, 3, stride, 1, bias=False), nn.ReLU), nn.MaxPool2d(2)]
            width = channels
        super().__init__(layers, width, classes, dropout)


class MtNet1d(_MultiTask):
    """CWT-MTNet with kernels of one dimension, on [time, channels]."""

    def __init__(self, shape: Sequence[int], classes: Sequence[int], dropout: float = 0.05) -> None:
        width = 32
        layers = _normalized(nn.Conv2d(shape[-1], width, (3, 1), (2, 1), (1, 0), bias=False), nn.ReLU)
        for channels, stride in BLOCKS:
            depthwise = nn.Conv2d(width, width, (3, 1), (stride, 1), (1, 0), groups=width, bias=False)
            layers += _normalized(depthwise, nn.ReLU6) + _normalized(
                nn.Conv2d(width, channels, 1, bias=False), nn.ReLU6
            )
            width = channels
        super().__init__(layers, width, classes, dropout)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.unsqueeze(2))


class Timm(_MultiTask):
    """Any convolutional backbone of the timm library, by name, such as `resnet18` or `mobilenetv2_100`."""

    def __init__(
        self, shape: Sequence[int], classes: Sequence[int], name: str, pretrained: bool = False, dropout: float = 0.05
    ) -> None:
        try:
            import timm
        except ImportError as error:
            raise InputError(f"the backbone {name} needs timm; run: pip install timm") from error
        if not timm.is_model(name):
            raise InputError(f"timm has no model called {name!r}; `timm.list_models()` names those it has")
        backbone = timm.create_model(name, pretrained=pretrained, in_chans=shape[-1], features_only=True)
        super().__init__([backbone, _Last()], backbone.feature_info.channels()[-1], classes, dropout)


class _Last(nn.Module):
    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return maps[-1]


def _normalized(convolution: nn.Conv2d, activation: type[nn.ReLU | nn.ReLU6]) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels), activation(inplace=True)]
