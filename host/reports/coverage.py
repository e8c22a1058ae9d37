"""The operating points that a unit has learned, and the smallest change that it would find, as tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from drivewatch.host.reports.tables import Cell, Table, printable

Coverage = Sequence[Mapping[str, Any]]
"""As `Learner.coverage` gives it."""
ONE_POINT = (
    "No channel tells the monitor the speed or the load, so it takes any change of those for a fault unless it has "
    "learned it. Let each unit learn through its whole range, or add a channel that is named as a speed."
)


def points_table(coverage: Coverage) -> Table:
    """A row for each point, with its place on each axis and the range that it covers there."""
    axes = [_titled(name, axis["unit"]) for name, axis in coverage[0]["operating_point"].items()]

    def cells(point: Mapping[str, Any]) -> list[Cell]:
        places = ([_figure(axis[key]) for key in ("at", "from", "to")] for axis in point["operating_point"].values())
        return [*(Cell(f"{at} ({low} to {high})") for at, low, high in places), Cell(f"{point['records']:,}")]

    return Table(["Point", *axes, "Records"], [(str(at), cells(point)) for at, point in enumerate(coverage, 1)])


def changes_table(coverage: Coverage) -> Table:
    """A row for each feature, with its limit at the points where that is smallest and largest."""
    rows = []
    for name, first in coverage[0]["least_change"].items():
        changes = [point["least_change"][name]["change"] for point in coverage]
        rows.append((_titled(name, first["unit"]), [Cell(_figure(end(changes))) for end in (min, max)]))
    return Table(["Smallest change found", "At the best point", "At the worst"], rows)


def coverage_lines(coverage: Coverage) -> Iterator[str]:
    for table in (points_table, changes_table) if coverage else ():
        yield "\n" + table(coverage).text()
    if coverage and not coverage[0]["operating_point"]:
        yield ONE_POINT


def _titled(name: str, unit: str) -> str:
    return printable(f"{name} ({unit})" if unit else name)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
