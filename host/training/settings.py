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

from drivewatch.host.settings import Settings


class Training(Settings):
    """AdamW on a one-cycle schedule."""

    epochs: PositiveInt = 12
    batch_size: Annotated[int, Field(ge=2)] = 32
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 1e-2
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0


class Adversarial(Settings):
    """A Wasserstein GAN with gradient penalty, which trains the critic of an anomaly monitor."""

    plain_rounds: NonNegativeInt = 4
    disturbed_rounds: NonNegativeInt = 4
    steps: PositiveInt = 200
    """Of the generator, in each round."""
    critic_steps: PositiveInt = 3
    """For each of those."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    critic_rate: PositiveFloat = 0.03
    generator_rate: PositiveFloat = 1e-3
    generator_width: PositiveInt = 64
    gradient_penalty: PositiveFloat = 10
    disturbances: list[list[float]] = Field(default_factory=list)
    """Patterns of offsets, with a value for each channel that reaches to_int8. By default all alike, and each alone."""
    disturbance_size: PositiveFloat = 8
    """In standard deviations of the healthy records."""
    interpolate: str = ""
    """A numeric condition. Records taken at neighbouring values of it are blended into more."""

    @validator(mode="after")
    def _has_a_round(self) -> Self:
        if not self.plain_rounds + self.disturbed_rounds:
            raise ValueError("needs at least one round")
        return self


class Baseline(Settings):
    """Linear discriminants on the output of one stage, or limits on it for anomalies, to set beside the network."""

    stage: str = "to_int8"
    mean_over_time: bool = True
    direction: Literal["up", "down", "both"] = "both"
    """Which way a value must pass its limit to be an anomaly."""
