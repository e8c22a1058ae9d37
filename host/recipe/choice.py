"""The recipe's [choice]: the candidates among which `train` chooses by cross-validation."""

from typing import Annotated

from pydantic import Field

from drivewatch.host.frontend.chain import AnyAcquisition, AnyStage
from drivewatch.host.settings import Settings
from drivewatch.host.settings.plugin import Plugin

Name = Annotated[str, Field(min_length=1, max_length=200)]


class Alternative(Settings):
    """A front end to try in place of the recipe's own."""

    name: Name
    """Its name in the results."""
    stages: Annotated[list[AnyStage], Field(min_length=1)]
    """Its stages, as for the recipe's `stages`."""
    acquisition: AnyAcquisition | None = None
    """Its acquisition, if that differs from the recipe's."""
    overlap: Annotated[int, Field(ge=1, le=64)] | None = None
    """Its `data.overlap`, if that differs from the recipe's."""


class Choice(Settings):
    folds: Annotated[int, Field(ge=3, le=20)] = 5
    """The most folds. There are fewer where there are fewer groups or recordings."""
    within: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """The simplest candidate wins whose accuracy is within this of the best."""
    name: Name = "own"
    """The name of the recipe's own front end in the results."""
    front_ends: Annotated[list[Alternative], Field(max_length=64)] = Field(default_factory=list)
    """The front ends to try after the recipe's own, in order of preference."""
    try_unvaried: bool = False
    """After those, try each front end again without `data.vary`."""
    sensor_errors: bool = False
    """The winner also learns from records with errors of gain, offset and noise, where the folds show that this
    helps. Those records do not count as familiar."""
    shortlist: Annotated[int, Field(ge=1)] = 3
    """The networks are tried on the recipe's own front end, and on this many where quick classifiers do best."""
    networks: Annotated[list[Plugin], Field(max_length=16)] = Field(default_factory=list)
    """The networks to try beside the recipe's own and `lda`, each given by `source` and `settings` as for `network`."""
