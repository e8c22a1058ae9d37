"""The recipe of a monitor that learns each unit's normal: its features, its operating point and its priors."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.autorecipe import roles, scales, sizes
from drivewatch.host.autorecipe.draft import Draft
from drivewatch.host.autorecipe.orders import Tracking
from drivewatch.host.autorecipe.tables import noted, short, table
from drivewatch.host.captures.gaps import SLOW_HZ
from drivewatch.host.captures.units import conversion
from drivewatch.host.data.dataset import Dataset
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.fundamental import MIN_CYCLES
from drivewatch.host.frontend.normal import MAX_WORDS
from drivewatch.host.frontend.readings import physical_values
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import require_accepted

Reals = NDArray[np.float64]
Healthy = Mapping[str, Reals]
"""Each feature's values over the healthy training records, in its unit."""
UNBALANCE = 0.7
"""The least change of a sequence's share that raises the alarm, in percent. Sensors drift by less."""
SOUND_UNBALANCE, GROSS_UNBALANCE = 8, 25
"""Sensor errors and a motor's own asymmetry stay below the first share. Only a fault reaches the second."""
JUMP = 5
"""A share that changes by more shows a fault, also a little beyond the operating points that were learned."""
LEVEL_RISE = 50
"""The least rise of a level that raises the alarm, in percent."""
SOUND_LEVEL, GROSS_LEVEL = 4, 8
"""A unit whose level is this many times the training machine's highest is not learned; and is faulty anywhere."""
STANDSTILL = 8
"""A machine stands still where a level is its median over this."""
NOISE_SIGMAS = 5.6
"""The least change of a slow channel's mean, in standard deviations of that mean's noise."""
DRIFT = 3.5
"""A steady drift can then go on for about twice as long as the recording, before it raises the alarm."""
MAX_BANDS, ALL_BANDS, BANDS_FROM = 24, 96, 128
"""The most bands of a channel and of all channels, and the fewest samples of a record that has bands."""
MAX_POINTS, MAX_STATES = 64, 12
LEAST_RECORDS = 16


@dataclass
class Priors:
    """The tables of the stage `normal`."""

    operating_point: dict[str, float] = field(default_factory=dict)
    steady: dict[str, float] = field(default_factory=dict)
    running: dict[str, float] = field(default_factory=dict)
    watch: dict[str, dict[str, Any]] = field(default_factory=dict)


def tables_for(draft: Draft, healthy: Healthy | None = None) -> dict[str, Any]:
    """The acquisition, the stages and the decision rule. Without `healthy` they serve only to work that out."""
    seconds, rows = draft.length / draft.rate_hz, min(draft.length, sizes.SLIDING_ROWS)
    if draft.rate_hz <= SLOW_HZ:
        each = noted(draft.length // rows, f"a verdict on the last {seconds:.3g} s")
        acquisition = {"kind": "sliding", "rows": rows, "row_samples": each}
        min_records, raise_after, clearing = 2 * rows, rows + 1, {"clear_below": 1, "clear_after": rows // 2}
    else:
        acquisition = {"kind": "window", "length": noted(draft.length, f"samples: a verdict on each {seconds:.3g} s")}
        min_records, raise_after, clearing = 3, min(max(int(draft.alarm_within_s / seconds + 1e-6), 1), 3), {}
    if tracking := _tracking(draft):
        acquisition = tracking.acquisition(keep_speed=noted(True, "as the operating point"))
    priors = _priors(draft, healthy) if healthy else Priors(watch={"*": {"least": 1}})
    normal = {"kind": "normal", "min_records": min_records}
    if priors.operating_point and healthy:
        words = 1 + len(priors.operating_point) + 2 * len(healthy)
        normal["max_points"] = min(MAX_WORDS // words, MAX_POINTS)
    if draft.character.phases:
        normal["max_states"] = noted(MAX_STATES, "a supply's balance can change from day to day")
        normal["sigmas"] = noted(4, "a phasor's noise has no long tails")
    elif draft.rate_hz <= SLOW_HZ:
        normal["max_states"] = noted(MAX_STATES, "such as running and stopped")
    normal |= {name: table(keys, _ABOUT[name]) for name, keys in vars(priors).items() if keys}
    after = noted(raise_after, "records beyond a limit")
    return {
        "acquisition": table(acquisition),
        "stages": [
            table({"kind": "features", "parts": [table(part) for part in _parts(draft, healthy)]}),
            table(normal, "Each unit learns the mean and the spread of the watched features, when it is asked to."),
        ],
        "decision": table({"kind": "limits", "raise_after": after, **clearing}),
    }


_ABOUT = {
    "operating_point": "The change that still counts as one point: in percent for a level or a frequency.",
    "steady": "A record in which one of these is larger is a transient.",
    "running": "The machine stands still where one of these is smaller.",
    "watch": "`least` is the smallest change that raises the alarm: in percent for a level, or in the feature's unit.",
}


def healthy_features(recipe: Recipe, training: Dataset) -> Healthy:
    signal, features, *_ = recipe.signals.values()
    frontend = Frontend(recipe.acquisition.design(recipe.sensor), (recipe.stages[0].design(signal, []),))
    if len(training) < LEAST_RECORDS:
        raise InputError(
            f"too little data: the healthy recordings give {len(training)} training records, but {LEAST_RECORDS} are "
            "needed. Add more or longer ones"
        )
    lines, reasons = training.output_of(frontend, recipe)
    require_accepted(reasons, "training")
    return physical_values(features.quantities, lines[reasons == 0])


def _tracking(draft: Draft) -> Tracking | None:
    """Plain windows reach higher frequencies, so orders are tracked only where the speed seldom stands."""
    tracking = None if draft.character.phases else draft.tracking
    return tracking if tracking and tracking.ramps else None


def _others(draft: Draft) -> list[str]:
    return [name for name in draft.scales if not any(name in phases for phases in draft.character.phases)]


def _prefix(draft: Draft, phases: list[str]) -> str:
    """The features of a second set of currents go by its first channel's name."""
    return "" if phases == draft.character.currents[0] else f"{phases[0]} "


def _parts(draft: Draft, healthy: Healthy | None) -> list[dict[str, Any]]:
    parts = [_sequence(draft, phases, healthy) for phases in draft.character.currents]
    if others := _others(draft):
        fast = draft.rate_hz > SLOW_HZ and draft.length >= BANDS_FROM and any(not draft.role(name) for name in others)
        parts.append({"kind": "rms", "gives": ["mean", "deviation", "kurtosis"] if fast else ["mean", "deviation"]})
        if fast:
            length = tracking.turns * tracking.points if (tracking := _tracking(draft)) else draft.length
            frame = max(length // 4, BANDS_FROM)
            bands = min(ALL_BANDS // len(draft.scales), MAX_BANDS)
            parts.append({"kind": "spectrum", "frame": frame, "bands": bands, "spacing": "log"})
    return parts


def _sequence(draft: Draft, phases: list[str], healthy: Healthy | None) -> dict[str, Any]:
    """The range of speeds is as wide as the record and the rate allow, as other units may run at other speeds."""
    assert draft.character.fundamental_hz
    (low_hz, high_hz), cycle_hz = draft.character.fundamental_hz, draft.rate_hz / draft.length
    low_hz = max(min(0.8 * low_hz, (MIN_CYCLES + 1) * cycle_hz), MIN_CYCLES * cycle_hz)
    high_hz = min(max(1.2 * high_hz, min(2 * high_hz, draft.rate_hz / 6)), draft.rate_hz / 4)
    gives = ["negative", "negative_size", *(["zero"] if len(phases) == 3 else [])]
    between = [float(np.ceil(100 * low_hz) / 100), float(np.floor(100 * high_hz) / 100)]
    keys: dict[str, Any] = {"kind": "sequence", "phases": phases, "fundamental_hz": between, "reversible": True}
    if prefix := _prefix(draft, phases):
        return keys | {"name": prefix.strip(), "gives": gives}
    gives += ["ripple", "frequency", "positive", "direction", "change"]
    if len(draft.character.voltages) == len(phases):
        keys, gives = keys | {"voltages": list(draft.character.voltages)}, [*gives, "power_factor"]
    return keys | ({"open_above": _standstill(healthy["positive"])} if healthy else {}) | {"gives": gives}


def _standstill(levels: Reals) -> float:
    return short(np.median(levels) / STANDSTILL) or 1e-9


def _priors(draft: Draft, healthy: Healthy) -> Priors:
    priors = Priors()
    for phases in draft.character.currents:
        _watch_phases(priors, _prefix(draft, phases), healthy)
    for name in _others(draft):
        role = draft.role(name) or (roles.LOAD if _sets_the_load(draft, name, healthy) else None)
        if role and len(priors.operating_point) < roles.MAX_AXES + 3 * bool(draft.character.phases):
            _follow(priors, name, role, healthy)
            if (tracking := _tracking(draft)) and name == tracking.shaft:
                # An order stays in its band, so a point may be wider, and the speed need not be steady.
                priors.operating_point[f"{name} mean"] *= 2
                del priors.steady[f"{name} deviation"]
        elif draft.rate_hz <= SLOW_HZ:
            _watch_slow(priors, draft, name, healthy)
        elif not role:
            _watch_fast(priors, draft, name, healthy)
    return priors


def _watch_phases(priors: Priors, prefix: str, healthy: Healthy) -> None:
    usual = np.quantile(healthy[f"{prefix}negative_size"], 0.95)
    # A supply's unbalance drives a fixed current, whose share doubles where the load halves.
    sound, jump = short(max(SOUND_UNBALANCE, 1.5 * usual)), short(max(JUMP, usual))
    bounds = {"sound": [0, sound], "gross": max(GROSS_UNBALANCE, 2 * sound)}
    priors.watch[f"{prefix}negative_size"] = {"least": UNBALANCE, **bounds}
    for sequence in "negative", "zero":
        if f"{prefix}{sequence} real" in healthy:
            priors.watch[f"{glob.escape(prefix)}{sequence} *"] = {"least": UNBALANCE, "jump": jump}
    if not prefix:
        priors.watch["ripple"] = {"least": 3, "rises": True}
        priors.operating_point |= {"frequency": 12, "positive": 25, "direction": 0.1}
        priors.operating_point |= {name: 20 for name in healthy if name.startswith("power_factor ")}
        # The currents of a loaded machine are never quite steady.
        priors.steady["change"] = short(max(5, 4 * np.median(np.abs(healthy["change"]))))


def _sets_the_load(draft: Draft, name: str, healthy: Healthy) -> bool:
    """A slow log's current or power that ranges widely, far beyond its noise, while other channels follow it."""
    if draft.rate_hz > SLOW_HZ or not roles.may_be_load(name) or all(map(roles.may_be_load, draft.scales)):
        return False
    means, noise = healthy[f"{name} mean"], np.median(healthy[f"{name} deviation"])
    return bool(np.ptp(means) > max(0.3 * np.abs(means).max(), 10 * noise))


def _follow(priors: Priors, name: str, role: roles.Role, healthy: Healthy) -> None:
    size, noise = np.abs(healthy[f"{name} mean"]).max(), np.median(healthy[f"{name} deviation"])
    priors.operating_point[f"{name} mean"] = reach = short(max(role.share * size + role.reach, noise)) or 1
    priors.steady[f"{name} deviation"] = short(reach / 4 + 2 * noise)
    if role is roles.SPEED and size:
        priors.running[f"{name} mean"] = short(0.02 * size)


def _watch_fast(priors: Priors, draft: Draft, name: str, healthy: Healthy) -> None:
    """Beside phases, which give the standstill, a channel may be as quiet as it likes."""
    levels, means = healthy[f"{name} deviation"], healthy[f"{name} mean"]
    rise, highest = {"least": LEVEL_RISE, "rises": True}, max(levels.max(), _count(draft, name))
    if np.median(np.abs(means)) > 10 * np.median(levels):
        priors.watch[f"{name} mean"] = {"least": short(0.1 * np.abs(means).max()), "drift": DRIFT}
    if name in draft.resting:
        return
    priors.watch[f"{name} deviation"] = rise
    if not draft.character.phases:
        bounds = {"sound": [0, short(SOUND_LEVEL * highest)], "gross": short(GROSS_LEVEL * highest)}
        priors.watch[f"{name} deviation"] = rise | bounds
        priors.running[f"{name} deviation"] = _standstill(levels)
    if f"{name} kurtosis" in healthy:
        priors.watch |= {f"{name} kurtosis": rise, f"{glob.escape(name)} [0-9]*-[0-9]*": rise}


def _watch_slow(priors: Priors, draft: Draft, name: str, healthy: Healthy) -> None:
    """A temperature is watched as its rise over the ambient. The spread is watched where it is noise, and no trend."""
    means, noise = healthy[f"{name} mean"], np.median(healthy[f"{name} deviation"])
    kelvins = roles.KELVINS if roles.is_temperature(name) or conversion(draft.scales[name].unit, "degC") else 0
    least = max(NOISE_SIGMAS * noise / draft.length**0.5, 3 * _count(draft, name), kelvins)
    watch: dict[str, Any] = {"least": short(least), "drift": DRIFT}
    if name in (temperatures := scales.temperatures(draft.survey.channels))[1:]:
        watch["over"] = f"{temperatures[0]} mean"
        means = means - healthy[watch["over"]]
    room = max(np.ptp(means), np.abs(means).max(), 20 * least)
    watch["sound"] = [short(means.min() - room), short(means.max() + room)]
    priors.watch[f"{name} mean"] = watch | ({"gross": watch["sound"][1]} if watch["sound"][1] > 0 else {})
    if name not in draft.resting and noise > max(means.std() / 2, _count(draft, name)):
        priors.watch[f"{name} deviation"] = {"least": 2 * LEVEL_RISE, "rises": True}


def _count(draft: Draft, name: str) -> float:
    return draft.scales[name].full_scale / 2 ** (draft.adc_bits - 1)
