"""The recipe's tables for training. Reading them needs no torch."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from pydantic import model_validator as validator

from drivewatch.host.frontend.signal import Signal
from drivewatch.host.settings import Settings
from drivewatch.host.settings.messages import nearest
from drivewatch.host.settings.plugin import Plugin


class Descent(Settings):
    """Gradient descent; by default AdamW on a one-cycle schedule."""

    epochs: PositiveInt = 12
    """The number of passes over the training records."""
    batch_size: Annotated[int, Field(ge=2)] = 32
    """The number of records in each optimizer step."""
    optimizer: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    """The PyTorch optimizer."""
    learning_rate: PositiveFloat = 3e-3
    """The peak of the one-cycle schedule, or the initial rate with `drop_period`."""
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The momentum, or Adam's first beta. By default the one-cycle schedule moves it from 0.95 to 0.85 and back, and
    otherwise it is 0.9. RMSProp has none by default."""
    drop_period: NonNegativeInt = 0
    """If set, a step schedule replaces the one-cycle schedule, and lowers the rate after each this many epochs."""
    drop_factor: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The factor by which each such step multiplies the rate."""
    weight_decay: NonNegativeFloat = 1e-2
    """The weight decay. It is decoupled for `adamw`. The others add it to the gradient, where 0.0001 is more usual."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0
    """The label smoothing of the cross-entropy loss."""


class Teacher(Plugin):
    """A network too large for the target. It is trained first, and the recipe's network learns from its answers."""

    training: Descent = Descent()
    """The teacher's own values for the keys of `training` from `epochs` to `label_smoothing`."""
    temperature: PositiveFloat = 4
    """Both networks' logits are divided by this before they are compared."""
    weight: Annotated[float, Field(ge=0, le=1)] = 0.7
    """The teacher's share of the student's loss. The labels have the rest."""


class Tight(Settings):
    """One ellipsoid for each class, with the shape of that class's own records."""

    sigmas: PositiveFloat = 3
    """A familiar record lies within this many of its class's standard deviations."""
    share: NonNegativeFloat = 0.1
    """A fault's signature varies in proportion to its size, so each ellipsoid is widened by this share of its distance
    from the first class."""
    within_percent: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Features that vary alike in all classes, such as a level that follows the supply. Each has its own limit: how
    far it may lie from its class's mean, in percent of that mean."""

    def check(self, features: Signal) -> None:
        names = [quantity.name for quantity in features.quantities]
        if features.shape != (1, 1, len(names)):
            raise ValueError("training.tight needs one line of named features")
        for name in self.within_percent:
            if name not in names:
                raise ValueError(f"training.tight.within_percent: there is no feature {name!r}; {nearest(name, names)}")


class Training(Descent):
    seed: Annotated[NonNegativeInt, Field(lt=1 << 32)] | None = None
    """A separate seed for the initial weights and the batches, to repeat a training on the same split."""
    balance_above: Annotated[float, Field(ge=1)] = 10
    """Classes are weighted equally if the most common has more than this many times the records of the rarest."""
    max_int8_loss: Annotated[float, Field(ge=0, le=1)] = 0.005
    """Quantization-aware training starts if int8 loses more validation accuracy than this. 1 turns it off."""
    tight: Tight | None = None
    """Fit the check for unfamiliar input close around each class, in place of `decision.tolerance`. Use it on one line
    of named features, where other causes give readings between the classes."""
    teacher: Teacher | None = None
    """A larger network to distil from. It need not be one that the compiler accepts."""


class Adversarial(Settings):
    """A Wasserstein GAN with gradient penalty, which trains the critic of an anomaly monitor."""

    plain_rounds: NonNegativeInt = 4
    """The number of rounds in which the generator learns the healthy records."""
    disturbed_rounds: NonNegativeInt = 4
    """The number of further rounds in which the generated records get an offset."""
    steps: PositiveInt = 200
    """The generator's optimizer steps in each round."""
    critic_steps: PositiveInt = 3
    """The critic's steps for each step of the generator."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """The number of records in each step."""
    critic_rate: PositiveFloat = 0.03
    """The critic's initial learning rate, for Adam."""
    generator_rate: PositiveFloat = 1e-3
    """The generator's initial learning rate."""
    generator_width: PositiveInt = 64
    """The width of the generator's two hidden layers."""
    gradient_penalty: PositiveFloat = 10
    """The weight of the gradient penalty in the critic's loss."""
    disturbances: list[list[float]] = Field(default_factory=list)
    """Patterns of offsets that resemble a fault, each with one value for each channel that reaches `to_int8`. Only the
    proportions matter. The default is all channels together, and each channel alone."""
    disturbance_size: PositiveFloat = 8
    """The size of the offsets, in standard deviations of the healthy records. Raise it along with `decision.margin`."""
    interpolate: str = ""
    """A numeric condition, such as `ambient`. Each record is blended with the most similar record at the next higher
    value, to cover the values between."""

    @validator(mode="after")
    def _has_a_round(self) -> Self:
        if not self.plain_rounds + self.disturbed_rounds:
            raise ValueError("needs at least one round")
        return self


class Baseline(Settings):
    """Linear discriminants on the output of one stage, or limits on it for anomalies, to set beside the network."""

    stage: str = ""
    """The stage whose output the baseline reads. By default it is the last."""
    mean_over_time: bool = True
    """Whether it first averages that output over time."""
    direction: Literal["up", "down", "both"] = "both"
    """The direction in which a value must pass its limit to count as an anomaly."""
