"""A front end: an acquisition, then stages in the recipe's order. A new stage is listed here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend.average import AverageSettings
from drivewatch.host.frontend.fortescue import FortescueSettings
from drivewatch.host.frontend.log2 import Log2Settings
from drivewatch.host.frontend.morlet import MorletSettings
from drivewatch.host.frontend.reference import SubtractReferenceSettings
from drivewatch.host.frontend.stage import Acquisition, Integers, Stage
from drivewatch.host.frontend.to_int8 import ToInt8Settings
from drivewatch.host.frontend.window import WindowSettings
from drivewatch.host.status import Reason

AnyAcquisition = Annotated[AverageSettings | WindowSettings, Field(discriminator="kind")]
AnyStage = Annotated[
    SubtractReferenceSettings | FortescueSettings | MorletSettings | Log2Settings | ToInt8Settings,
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
            values, refused = stage.apply(values, reference)
            outputs[stage.kind] = values
            first[refused & (first == Reason.NONE)] = stage.refusal
        return outputs, first
