"""A front end: an acquisition, then stages in the recipe's order. A new stage is listed here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend.ambient import SubtractAmbientSettings
from drivewatch.host.frontend.average import AverageSettings
from drivewatch.host.frontend.compand import CompandSettings
from drivewatch.host.frontend.estimate import Estimate, EstimateSettings
from drivewatch.host.frontend.fortescue import FortescueSettings
from drivewatch.host.frontend.log2 import Log2Settings
from drivewatch.host.frontend.morlet import MorletSettings
from drivewatch.host.frontend.reference import SubtractReferenceSettings
from drivewatch.host.frontend.scatter import ScatterSettings
from drivewatch.host.frontend.sliding import SlidingSettings
from drivewatch.host.frontend.stage import ESTIMATES, Acquisition, Flags, Integers, Stage, none_of
from drivewatch.host.frontend.to_int8 import ToInt8Settings
from drivewatch.host.frontend.window import WindowSettings
from drivewatch.host.status import Reason

AnyAcquisition = Annotated[AverageSettings | WindowSettings | SlidingSettings, Field(discriminator="kind")]
AnyStage = Annotated[
    SubtractReferenceSettings
    | SubtractAmbientSettings
    | EstimateSettings
    | FortescueSettings
    | MorletSettings
    | ScatterSettings
    | Log2Settings
    | CompandSettings
    | ToInt8Settings,
    Field(discriminator="kind"),
]


@dataclass(frozen=True)
class Frontend:
    acquisition: Acquisition
    stages: tuple[Stage, ...]

    def apply(
        self, values: Integers, reference: Integers | None, reasons: Sequence[int] | NDArray[np.uint8]
    ) -> tuple[dict[str, Integers], NDArray[np.uint8]]:
        """Each stage's output for a batch of records, by kind, and each record's first reason for refusal.

        `reasons` are the acquisition's. A refused record goes on through the stages, to no purpose but a regular shape.
        """
        outputs, first = {self.acquisition.kind: values}, np.array(reasons, np.uint8)
        for stage in self.stages:
            given, refusals = stage.run(values, reference)
            outputs, values = outputs | given, given[stage.kind]
            first = np.where(first == Reason.NONE, refusals, first)
        return outputs, first

    def contradicts(self, outputs: Mapping[str, Integers], classes: Integers) -> Flags:
        """Which records have a class, of [records, heads], that their estimate rules out."""
        for stage in self.stages:
            if isinstance(stage, Estimate):
                return stage.contradicts(outputs[ESTIMATES], classes)
        return none_of(classes)
