import numpy as np
import pytest
from scipy.signal import butter, sosfilt

from drivewatch.host.frontend.reasons import Reason
from tests.host.frontend.chains import RATE_HZ, seconds, three_phases, through

FOUND = {"kind": "sequence", "fundamental_hz": [50, 100]}
NEGATIVE, ZERO = 0.004 * np.exp(2j), 0.02 * np.exp(-1j)


def currents(hz, samples=2000, start=0, size=8000, negative=NEGATIVE, zero=ZERO):
    """With a fifth harmonic, and offsets."""
    angles = 2 * np.pi * hz * seconds(samples) + start
    return size * (three_phases(angles, 1, negative, zero) + three_phases(5 * angles, 0, 0.05)) + [300, -200, 50]


@pytest.mark.parametrize("samples", [800, 2001, 32768])
def test_ratios_hold_at_any_start_and_any_frequency_in_the_range(samples):
    for start, hz in enumerate(np.linspace(50, 100, 9)):
        ((line,),), _, reason = through(currents(hz, samples, start), FOUND)
        assert not reason
        assert line[:4] / 2**20 == pytest.approx(
            np.array([NEGATIVE, ZERO]).view(float), abs=3e-4 if samples < 2000 else 5e-5
        )
        assert (line[4] / 256, line[5] / 2**28 * RATE_HZ) == pytest.approx((8000, hz), rel=5e-4)


def test_a_fixed_frequency_that_is_a_little_off_leaves_the_ratios_right():
    ((line,),), *_ = through(currents(61), FOUND | {"fundamental_hz": 60, "gives": ["negative", "zero_size"]})
    assert line / 2**20 == pytest.approx([NEGATIVE.real, NEGATIVE.imag, abs(ZERO)], abs=1e-4)


def test_a_current_smaller_than_its_offsets_in_counts():
    ((line,),), _, reason = through(currents(70, size=100, negative=0.1j), FOUND | {"relative": False})
    assert not reason
    assert line[[0, 1, 4]] / 256 == pytest.approx([0, 10, 100], abs=0.1)


def test_noise_is_refused_where_the_fundamental_holds_too_small_a_share():
    """The fundamental holds four fifths of the space vector's power."""
    noisy = currents(70, size=4000) + np.random.default_rng(0).normal(0, 1732, (2000, 3))
    assert not through(noisy, FOUND | {"min_share": 0.75})[2]
    assert through(noisy, FOUND | {"min_share": 0.85})[2] == Reason.OPERATING_POINT


def test_an_open_phase_is_measured():
    counts = 5000 * np.cos(2 * np.pi * 70 * seconds(2000)) * [1, -0.9, -0.1]
    ((line,),), _, reason = through(counts, FOUND | {"fundamental_hz": 70, "gives": ["negative_size"]})
    assert not reason
    assert line / 2**20 == pytest.approx([1], abs=1e-3)


@pytest.mark.parametrize(
    ("before", "phases"),
    [([], ["a", "b"]), ([{"kind": "clarke"}], None), ([{"kind": "decimate", "factor": 4}], None)],
)
def test_two_sensors_and_earlier_stages_give_the_same(before, phases):
    ((line,),), *_ = through(
        currents(77, zero=0), *before, FOUND | {"phases": phases, "gives": ["negative", "frequency"]}
    )
    assert line[:2] / 2**20 == pytest.approx([NEGATIVE.real, NEGATIVE.imag], abs=1e-4)
    assert line[2] / 2**28 * RATE_HZ / (4 if before and "factor" in before[0] else 1) == pytest.approx(77, rel=1e-3)


@pytest.mark.parametrize("before", [{"kind": "clarke", "zero": True}, {"kind": "fortescue"}])
def test_the_zero_sequence_survives_a_transform(before):
    ((line,),), *_ = through(currents(77), before, FOUND | {"gives": ["zero"]})
    assert line / 2**20 == pytest.approx([ZERO.real, ZERO.imag], abs=1e-4)


def test_each_line_finds_its_own_frequency():
    lines, signal, _ = through(np.vstack([currents(55), currents(95)]), FOUND | {"lines": 2, "gives": ["frequency"]})
    assert lines.ravel() / 2**28 * RATE_HZ == pytest.approx([55, 95], rel=1e-3)
    assert signal.rate_hz == 4


@pytest.mark.parametrize("fundamental_hz", [60, [50, 100]])
@pytest.mark.parametrize("kind", ["sequence", "park"])
def test_what_has_no_such_fundamental_is_refused(kind, fundamental_hz):
    def reason(counts):
        return through(counts, {"kind": kind, "fundamental_hz": fundamental_hz})[2]

    assert reason(currents(60)) is Reason.NONE
    assert reason(currents(60)[:, [0, 2, 1]]) is Reason.SWAPPED
    noise = np.random.default_rng(0).normal(0, 100, (2000, 3))
    for counts in (noise, 0 * noise, *(currents(hz) for hz in (5, 45, 110, 340, 460, 2060))):
        assert reason(counts) is Reason.OPERATING_POINT


@pytest.mark.parametrize("flat", [False, True])
def test_unequal_sensor_gains_leave_the_corrected_negative_sequence_and_the_fifth_as_they_are(flat):
    stage = FOUND | {"flat": flat, "relative": False, "gives": ["negative", "negative_corrected", "fifth"]}
    for start, hz in enumerate(np.linspace(50, 100, 9)):
        ((line,),), *_ = through(currents(hz, start=start, zero=0) * [1.01, 0.995, 0.995], stage)
        plain, corrected = line[:4].astype(float).view(complex) / 256
        assert corrected == pytest.approx(8000 * NEGATIVE, abs=0.7) and abs(plain - corrected) > 35
        assert line[4] / 256 == pytest.approx(400, rel=0.01)


@pytest.mark.parametrize("counts", [0, 40, 400])
def test_the_sensors_noise_is_told_from_unbalance_harmonics_and_unequal_gains(counts):
    noisy = np.random.default_rng(0).normal(currents(70, 32_000, zero=0) * [1.02, 1, 1], counts)
    ((line,),), *_ = through(noisy, FOUND | {"gives": ["noise"]})
    assert line[0] / 256 == pytest.approx(counts, rel=0.05, abs=6)


def test_a_filter_before_the_adc_does_not_hide_the_noise():
    noise = np.random.default_rng(0).normal(0, 200, (16_000, 3))
    filtered = sosfilt(butter(4, 1200, fs=RATE_HZ, output="sos"), noise, axis=0)
    ((line,),), *_ = through(currents(70, 16_000, zero=0) + filtered, FOUND | {"gives": ["noise"]})
    assert filtered.std() < 120 and line[0] / 256 == pytest.approx(200, rel=0.15)


def test_the_flat_window_lets_less_noise_through():
    noisy = np.random.default_rng(0).normal(currents(63, 800, negative=0, zero=0), 100, (150, 800, 3))
    stage = FOUND | {"gives": ["negative"]}
    hann, flat = (np.std([through(each, stage | {"flat": flat})[0] for each in noisy]) for flat in (False, True))
    assert flat / hann == pytest.approx(0.84, abs=0.07)
