"""The front ends that could suit a signal, the likeliest first, and the network that follows them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tomlkit.items import Table

from drivewatch.host.autorecipe.orders import Tracking
from drivewatch.host.autorecipe.signal import Character
from drivewatch.host.autorecipe.sizes import SLIDING_ROWS
from drivewatch.host.autorecipe.tables import noted, short, table
from drivewatch.host.captures.gaps import SLOW_HZ

VARY = noted({"gain": 0.3, "speed": 0.04, "noise": 0.3, "mismatch": 0.02}, "as on another day or unit")
HARMONICS = 13
LOG2: dict[str, Any] = {"kind": "log2"}
COMPAND: dict[str, Any] = {"kind": "compand"}
TO_INT8 = {"kind": "to_int8", "percentile": 100, "from_zero": False}
# Each range leaves room for sound records beyond those seen.
FOR_SPECTRA = {"headroom": 1.15, "room_below": 0.15, "max_outside": 1}
"""A few bands may dip below the range. The decision rule refuses an unfamiliar spectrum."""
FOR_READINGS = {"headroom": 1.25, "room_below": 0.25, "max_outside": 0}
"""One reading beyond its range refuses the record. Cut off at the range's end, it could look familiar."""


@dataclass(frozen=True)
class Plan:
    name: str
    about: str
    acquisition: dict[str, Any]
    stages: list[dict[str, Any]]

    @property
    def windowed(self) -> bool:
        """Only plain windows can overlap and be varied."""
        return bool(self.acquisition["kind"] == "window")

    @property
    def to_int8(self) -> dict[str, Any]:
        return TO_INT8 | (FOR_SPECTRA if any(each["kind"] == "spectrum" for each in self.stages) else FOR_READINGS)

    def tables(self) -> dict[str, Any]:
        """The acquisition and the stages."""
        first, *rest = *self.stages, self.to_int8
        return {"acquisition": table(self.acquisition), "stages": [table(first, f"{self.about}."), *map(table, rest)]}


def plans_for(rate_hz: int, length: int, channels: int, character: Character) -> Iterator[Plan]:
    window = {"kind": "window", "length": noted(length, f"samples: a verdict on each {length / rate_hz:.3g} s")}
    measures = {"kind": "rms", "gives": ["mean", "deviation", "span", "crest", "kurtosis"]}
    statistics = Plan("statistics", "Each channel's level, spread and peakiness", window, [measures, COMPAND])
    if rate_hz <= SLOW_HZ:
        rows = min(length, SLIDING_ROWS)
        each = noted(length // rows, f"a verdict on the last {length / rate_hz:.3g} s")
        sliding = {"kind": "sliding", "rows": rows, "row_samples": each}
        if character.has_ambient:
            stages: list[dict[str, Any]] = [{"kind": "subtract_ambient"}]
            yield Plan("rises", "Each channel's rise over the first, the ambient", sliding, stages)
        yield Plan("levels", "The readings themselves, a few summed at a time", sliding, [])
        yield statistics
    if length < 32:
        return
    bands = 64 if channels <= 3 else 32
    frame = max(min(length, 128), length // 4)
    low_hz, high_hz = character.fundamental_hz or (rate_hz, rate_hz)
    frame = min(max(frame, 1 << math.ceil(math.log2(4 * rate_hz / low_hz))), length)
    spectrum: dict[str, Any] = {"kind": "spectrum", "frame": frame, "bands": min(bands, frame // 4)}
    for phases in character.currents:
        between = noted([short(0.8 * low_hz), short(1.2 * high_hz)], "the range in which it is found")
        axes, names = {"phases": phases, "fundamental_hz": between}, ", ".join(phases)
        yield from _phasor_plans(window, {"kind": "sequence", **axes}, character, channels)
        ripple = {"kind": "spectrum", "bands": min(24, bands, frame // 4), "spacing": "log", "frame": frame}
        about = "In axes that turn with the fundamental, unbalance and harmonics are ripple"
        yield Plan(f"ripple of {names}", about, window, [{"kind": "park", **axes}, ripple, LOG2])
    yield (plain := Plan("spectrum", "The spectrum, in even bands", window, [spectrum, LOG2]))
    if rate_hz <= SLOW_HZ:
        return
    middle_hz = (low_hz + high_hz) / 2
    if high_hz < 1.1 * low_hz and (orders := min(int(rate_hz / 2 / middle_hz - 0.6), HARMONICS)) >= 3:
        ends = {"low_hz": short(middle_hz / 2), "high_hz": short((orders + 0.5) * middle_hz)}
        stages = [{"kind": "spectrum", "bands": orders, **ends}, LOG2]
        yield (plain := Plan("harmonics", "A band for the fundamental and for each harmonic", window, stages))
    if length >= 512:
        fine = {"kind": "spectrum", "bands": 2 * bands, "spacing": "log"}
        yield Plan("fine spectrum", "The spectrum, finest at low frequencies", window, [fine, LOG2])
    if length >= 1024:
        envelope = {"kind": "envelope", "low_hz": short(0.15 * rate_hz), "high_hz": short(0.4 * rate_hz)}
        stages = [envelope, {"kind": "spectrum", "bands": bands, "high_hz": short(rate_hz / 16)}, LOG2]
        yield Plan("envelope spectrum", "The rhythm of impacts that ring at high frequencies", window, stages)
    # These two depend on the mean, which drifts with a sensor's offset, so they come last.
    with_mean = [plain.stages[0] | {"offset": True}, LOG2]
    yield Plan(f"level and {plain.name}", f"{plain.about}, and one for the mean", window, with_mean)
    yield statistics


def order_plans(tracking: Tracking, rate_hz: int, channels: int) -> Iterator[Plan]:
    """`channels` counts the speed too."""
    size = tracking.turns * tracking.points
    spectrum = {"kind": "spectrum", "frame": size // 2, "bands": min(128 // (channels - 1), size // 8)}
    about = "The spectrum in orders of the shaft, whose lines stay put at any speed"
    yield Plan("order spectrum", about, tracking.acquisition(), [spectrum | {"spacing": "log"}, LOG2])
    if channels == 2 and tracking.points >= 64:
        bands = [[short(low * rate_hz), short(high * rate_hz)] for low, high in ((0.1, 0.25), (0.25, 0.45))]
        spectrum = {"kind": "spectrum", "bands": 64, "low_hz": 0.5, "high_hz": 16}
        about = "The rhythm of impacts, in orders of the shaft"
        yield Plan("envelope order spectrum", about, tracking.acquisition(points=64, envelopes=bands), [spectrum, LOG2])


def _phasor_plans(
    window: dict[str, Any], sequence: dict[str, Any], character: Character, channels: int
) -> Iterator[Plan]:
    """From the fewest values to the most. The load is in the later ones, and misleads at a load never seen."""
    names, voltages = ", ".join(sequence["phases"]), list(character.voltages)
    # A sensor's gain error or noise passes for unbalance, but it also shows in the zero sequence.
    zero = ["zero"] if len(sequence["phases"]) == 3 else []
    zeros = [*zero, "voltage_zero"] if len(voltages) == 3 else zero
    if voltages:
        both = sequence | {"voltages": voltages, "gives": ["voltage_negative", "negative_to_voltage", *zeros]}
        about = "The negative sequences of voltage and current, which tell a machine's unbalance from its supply's"
        yield Plan(f"unbalance of {names} and the voltages", about, window, [both])
    about = "The negative sequence over the positive one, which shows how large an unbalance is and where"
    yield Plan(f"unbalance of {names}", about, window, [sequence | {"gives": ["negative", *zero]}])
    if voltages:
        sequence = both | {"gives": ["negative", "voltage_negative", *zeros, "positive", "power_factor", "frequency"]}
    yield Plan(f"sequence of {names}", "The fundamental's symmetrical components", window, [sequence, COMPAND])
    if channels > sum(map(len, character.phases)):
        joined = {"kind": "features", "parts": [sequence, {"kind": "rms", "gives": ["mean", "deviation"]}]}
        about = "The symmetrical components, beside each channel's level and spread"
        yield Plan(f"sequence of {names}, and levels", about, window, [joined, COMPAND])


def learner(own: Plan, others: Sequence[Plan], overlap: int, *, varied: bool, uneven: bool) -> dict[str, Any]:
    """The network and its training, and all that `train` tries beside them. `overlap` is that of windows."""
    tables = {"network": table({"source": "perceptron", "settings": {"dense": [32]}})}
    if uneven:
        tables["training"] = table({"balance_above": noted(1, "the classes differ in size, but count alike")})
    networks = [{"source": "logistic"}, {"source": "drivewatch.host.training.solved:Kernel"}]
    choice = {"name": noted(own.name, "the front end above"), "networks": networks}
    choice["sensor_errors"] = noted(True, "the winner also learns errors of gain, offset and noise")
    choice |= {"try_unvaried": noted(True, "classes may differ in nothing but gain or speed")} if varied else {}
    about = "train tries each front end and network in cross-validation, and keeps the simplest of the best."
    tables["choice"] = table(choice, about)
    if others:
        tables["choice"]["front_ends"] = [_alternative(plan, own, overlap) for plan in others]
    return tables


def _alternative(plan: Plan, own: Plan, overlap: int) -> Table:
    keys: dict[str, Any] = {"name": plan.name}
    if plan.acquisition != own.acquisition:
        keys |= {"acquisition": _bare(plan.acquisition), "overlap": overlap if plan.windowed else 1}
    return table(keys | {"stages": [*map(_bare, plan.stages), plan.to_int8]}, f"{plan.about}.")


def _bare(keys: dict[str, Any]) -> dict[str, Any]:
    """Without the comments, for which an inline table has no room."""
    return table(keys).unwrap()
