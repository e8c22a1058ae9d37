import numpy as np
import pytest
from pydantic import ValidationError

from drivewatch.codegen.errors import InputError
from drivewatch.host.frontend.points import Points
from drivewatch.host.frontend.readings import OCTAVE, logarithm
from drivewatch.host.frontend.reasons import Reason
from tests.host.frontend.units import LENGTH, monitor_of, stream_of

MONITOR = monitor_of()
GAINS = np.array([1.03, 0.98, 1])


def asymmetry(hz):
    return 0.0004 * hz


def learned(points, start=None):
    stream = stream_of(MONITOR, [(hz, amperes, asymmetry(hz)) for hz, amperes in points], 10, gains=GAINS)
    return MONITOR.learner.learn([stream], "the unit", start)


@pytest.fixture(scope="module")
def unit():
    return learned([(hz, amperes) for hz in (30, 50) for amperes in (4, 8)])


def verdict(reference, hz, amperes, added=0):
    stream = stream_of(MONITOR, [(hz, amperes, asymmetry(hz) + added)], 4, seed=1, gains=GAINS)
    result = MONITOR.run(stream, reference)
    return result.reason.name.lower() if result.reason else MONITOR.verdict(result.classes)["state"]


@pytest.mark.parametrize(
    ("hz", "amperes", "added", "expected"),
    [
        (30, 4, 0, "healthy"),
        (50, 8, 0.015, "anomaly"),
        (39, 6, 0, "healthy"),
        (39, 6, 0.02, "anomaly"),
        (80, 6, 0.02, "not_learned"),
        (40, 1.5, 0, "not_learned"),
        (-50, 8, 0, "not_learned"),
        (80, 14, 0.4, "anomaly"),
        (50, 13, 0.03, "not_learned"),
        (50, 13, 0.12, "anomaly"),
        (50, 0, 0, "operating_point"),
        (50, 0.3, 0, "operating_point"),
        (0.5, 8, 0, "operating_point"),
        (37, 4, 0.985, "open"),
    ],
)
def test_it_judges_at_and_between_its_points_and_beyond_them_only_a_gross_fault(unit, hz, amperes, added, expected):
    assert verdict(unit[0], hz, amperes, added) == expected


def test_a_load_step_gets_no_verdict_and_does_not_keep_a_fault_from_raising_the_alarm(unit):
    for added, last in (0, 0), (0.05, 1):
        stream = stream_of(MONITOR, [(50, amperes, asymmetry(50) + added) for amperes in (4, 8)], 1.5, gains=GAINS)
        _, step, after = MONITOR.follow(stream.records(MONITOR.frontend.acquisition), unit[0])
        assert (step.reason, after.classes) == (Reason.UNSTEADY, (last,))
    assert MONITOR.describe(after).values["moved"].startswith("negative")


def test_without_a_reference_it_neither_judges_nor_learns():
    assert verdict(None, 50, 8) == "no_reference"


def test_points_can_be_added_and_the_old_ones_stay(unit):
    more, count = learned([(80, 6), (50, 8)], unit)
    assert verdict(more, 80, 6) == "healthy" and count == unit[1] + 20
    assert np.array_equal(more[:4], unit[0][:4]) and len(MONITOR.learner.coverage(more)) == 5


@pytest.mark.parametrize(("max_states", "between"), [(1, 0), (4, 1)])
def test_states_keep_two_supplies_apart_where_one_spread_would_hide_what_lies_between(max_states, between):
    monitor = monitor_of(max_states=max_states)
    table, _ = monitor.learner.learn([stream_of(monitor, [(50, 8, 0), (50, 8, 0.04)], 8)], "the unit")
    found = [monitor.run(stream_of(monitor, [(50, 8, each)], 4), table).classes for each in (0, 0.02, 0.04)]
    assert found == [(0,), (between,), (0,)]


def test_a_faulty_unit_is_not_learned(unit):
    with pytest.raises(InputError, match="looks faulty"):
        MONITOR.learner.learn([stream_of(MONITOR, [(50, 8, 0.1)], 10)], "the unit")
    worn = stream_of(MONITOR, [(80, 6, 0.05), (50, 8, 0.05)], 10, gains=GAINS)
    with pytest.raises(InputError, match="looks faulty"):
        MONITOR.learner.learn([worn], "the unit", unit)


@pytest.mark.parametrize(("point", "records", "why"), [((50, 8, 0), 2, "too few"), ((50, 0, 0), 9, "stands still")])
def test_it_says_why_it_has_learned_nothing(point, records, why):
    with pytest.raises(InputError, match=why):
        MONITOR.learner.learn([stream_of(MONITOR, [point], records)], "the unit")


def test_coverage_is_in_physical_units(unit):
    first = MONITOR.learner.coverage(unit[0])[0]
    hz = first["operating_point"]["frequency"]
    assert (hz["from"], hz["at"], hz["to"]) == pytest.approx((30 / 1.12**1.25, 30, 30 * 1.12**1.25), rel=0.01)
    assert first["least_change"]["negative real"] == {"change": pytest.approx(0.6, rel=0.01), "unit": "%"}
    assert first["records"] * LENGTH == 2000


def test_a_long_commissioning_weighs_all_its_time_alike():
    table, ramp = np.zeros((1, 3), np.int64), np.linspace(0, 1e6, 5000).astype(np.int64)
    for value in ramp[:, None]:
        Points(0, 2).learn(table, np.zeros(1, bool), value[:0], value, None)
    assert table[0, :2] == pytest.approx([5000, ramp.mean()], rel=0.02)


def test_the_logarithm_is_within_one_percent():
    values = np.geomspace(1, 2**31 - 2, 999).astype(np.int64)
    assert logarithm(values) / OCTAVE == pytest.approx(np.log2(1 + values), abs=0.015)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"operating_point": {"freqency": 10}}, "did you mean 'frequency'"),
        ({"watch": {"d *": {"least": 1}}}, "no feature 'd \\*'"),
        ({"watch": {"positive": {"least": 1, "over": "a mean"}}}, "only if both are means"),
        ({"max_points": 255, "watch": {"*": {"least": 1}}}, "lower max_points"),
        ({"gives": "changes"}, "to_int8"),
        ({"watch": {"negative *": {"least": 1, "turned_by": [120]}}}, 'only with gives = "changes"'),
        ({"gives": "changes", "watch": {"negative real": {"least": 1, "turned_by": [120]}}}, "the other part"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        monitor_of(**changes)
