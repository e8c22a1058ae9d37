"""Commissions a unit for the stage `normal` as its firmware would, and says which operating points it has learned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from drivewatch.host.frontend.acquisition import Record
from drivewatch.host.frontend.commissioning import Learner, Lesson, Start
from drivewatch.host.frontend.points import COORDINATE_BITS, COVER, REACH
from drivewatch.host.frontend.readings import FRACTION_BITS, change_of, physical
from drivewatch.host.frontend.reasons import Reason, commonest
from drivewatch.host.frontend.signal import Integers, Quantity, Reasons
from drivewatch.host.frontend.stage import BATCH_VALUES, Stage

if TYPE_CHECKING:
    from drivewatch.host.frontend.normal import Normal


@dataclass(frozen=True)
class NormalLearner(Learner):
    extends: ClassVar[bool] = True
    stage: "Normal"
    earlier: tuple[Stage, ...]
    quantities: tuple[Quantity, ...]
    """Of each axis and then each feature."""

    def lines(self, records: Sequence[Record]) -> tuple[Integers, Reasons]:
        """The stage's input for the records that reach it, and the reason for each record."""
        reasons, lines = np.array([record.reason for record in records], np.uint8), []
        sound, size = np.flatnonzero(reasons == 0), max(BATCH_VALUES // self.acquisition.record_samples, 1)
        for batch in np.split(sound, range(size, len(sound), size)) if len(sound) else ():
            values = np.array([records[at].values for at in batch])
            for stage in self.earlier:
                given, refusals = stage.run(values, None)
                values, reasons[batch] = given[stage.kind], np.where(reasons[batch], reasons[batch], refusals)
            lines.append(values[reasons[batch] == 0])
        return np.concatenate(lines) if lines else np.empty((0, 1), int), reasons

    def follow(self, records: Sequence[Record], periods: int | None = None, start: Start | None = None) -> Lesson:
        lines, reasons = self.lines(records)
        lesson = self.stage.learn(lines, start)
        reasons[reasons == 0] = lesson.reasons
        refusals = reasons[reasons != Reason.LEARNING]
        problem = (
            commonest(refusals) if lesson.problem is Reason.LEARNING and 2 * len(refusals) > len(reasons) else None
        )
        return replace(lesson, reasons=list(map(Reason, reasons.tolist())), problem=problem or lesson.problem)

    @property
    def least_records(self) -> int:
        return self.stage.min_records

    @property
    def axis_scales(self) -> list[tuple[float, float]]:
        """For each axis, the origin and the slope that turn a coordinate into its unit. See normal.j2."""
        return [
            (axis.step, 1 / gain) if axis.by_ratio else (axis.offset, axis.step * 2 ** (16 - FRACTION_BITS) / gain)
            for axis, gain in zip(self.quantities, self.stage.gains.tolist(), strict=False)
        ]

    def coverage(self, reference: Integers) -> list[dict[str, Any]]:
        stage, points = self.stage, []
        counts, coordinates, *_ = stage.points.columns(reference)
        limits = stage.limits(stage.points.alone(reference))
        axes, features = self.quantities[: stage.axes], self.quantities[stage.axes :]
        for row in np.flatnonzero(counts >= stage.min_records):
            around = (coordinates[row] + np.array([[0], [-COVER], [COVER]]) * 2**COORDINATE_BITS / REACH) * 2**16
            places = {
                axis.name: dict(zip(("at", "from", "to"), physical(axis, readings).tolist(), strict=True))
                | {"unit": axis.unit}
                for axis, readings in zip(axes, (around / stage.gains).T, strict=True)
            }
            least = {
                each.name: {"change": change_of(each, limit), "unit": "%" if each.by_ratio else each.unit}
                for each, limit in zip(features, limits[row].tolist(), strict=True)
            }
            points.append({"records": int(counts[row]), "operating_point": places, "least_change": least})
        return sorted(points, key=lambda point: [axis["at"] for axis in point["operating_point"].values()])
