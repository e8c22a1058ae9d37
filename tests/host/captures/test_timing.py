from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivewatch.host.captures import columns
from drivewatch.host.captures.clock import Clock
from drivewatch.host.captures.layout import Layout
from drivewatch.host.captures.readers import read_capture
from drivewatch.host.captures.timing import timing


@given(st.sets(st.integers(1, 398), max_size=12), st.floats(0, 0.1), st.floats(-9, 3), st.sampled_from([50, 1000]))
def test_each_lost_sample_is_a_gap_whatever_the_jitter(lost, jitter, exponent, chunk):
    kept = np.delete(np.arange(400), list(lost))
    stamps = (kept + np.random.default_rng(0).uniform(-jitter, jitter, len(kept))) * 10**exponent
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "CHUNK_SAMPLES", chunk)
        found = timing("t", stamps)
    assert found.gaps == tuple(np.flatnonzero(np.diff(kept) > 1) + 1)
    assert found.step == pytest.approx(10**exponent, rel=0.01)


@pytest.mark.parametrize(
    ("stamps", "step"),
    [
        (np.floor(np.arange(3, 600) / 10), 0.1),
        (np.round(np.arange(600) * 1.3), 1.3),
        (np.floor(np.arange(600) * 20 / 15.6) * 15.6, 20),
        (np.array([float(f"{t:.3e}") for t in np.arange(-30_000, 30_000) * 1e-6]), 1e-6),
    ],
)
def test_stamps_with_too_few_digits_still_give_the_rate(stamps, step):
    found = timing("t", stamps)
    assert (found.step, found.gaps) == (pytest.approx(step, rel=2e-3), ())


@pytest.mark.parametrize(
    "steps",
    [
        np.random.default_rng(0).uniform(0, 1, 500),
        np.tile([1, 1, 0.3, 1e-9, 0.7], 100),
        np.repeat([1, 1.3], 300),
        np.r_[np.tile([0, 0, 0, 1], 50), 30, np.tile([0, 0, 0, 1], 50)],
        np.r_[np.tile([0, 0, 0, 1], 50), 2, np.tile([0, 0, 0, 1], 50)],
        np.zeros(50),
    ],
)
def test_uneven_stamps_give_no_rate(steps):
    assert timing("t", steps.cumsum()).step is None


def test_uneven_samples_are_interpolated_only_on_request(tmp_path):
    stamps = np.r_[0, np.sort(np.random.default_rng(0).uniform(0, 1, 200)), 1]
    np.savez(path := tmp_path / "solver.npz", tout=stamps, ia=3 * stamps)
    assert "not evenly spaced" in read_capture(path).problem
    capture = read_capture(path, Layout(interpolate_hz=50))
    assert capture.rate_hz == 50 and np.allclose(capture.channels["ia"][:], np.linspace(0, 3, 51))
    capture = read_capture(path, Layout(ignore_time=True))
    assert (capture.rate_hz, capture.samples, capture.problem) == (None, 202, "")


def test_an_index_that_skips_is_a_gap(tmp_path):
    np.savez(path := tmp_path / "counted.npz", index=np.delete(np.arange(40), 25), ia=np.ones(39), fs=100)
    capture = read_capture(path)
    assert (list(capture.channels), capture.rate_hz, capture.gaps) == (["ia"], 100, [25])


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2060, 1, 1)),
    st.integers(1, 20_000),
    st.sampled_from(
        [
            "%H:%M:%S.%f",
            "%d-%b-%Y %H:%M:%S",
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%d.%m.%Y %H:%M:%S,%f",
            "%m/%d/%y %I:%M:%S %p",
            "%d/%m/%Y %H:%M:%S",
        ]
    ),
)
def test_a_clock_runs_on_through_midnight(start, step, spelling):
    clock = Clock()
    seconds = [clock.seconds((start + timedelta(seconds=step * n)).strftime(spelling)) for n in range(30)]
    assert np.allclose(np.diff(seconds), step)


def test_a_clock_sees_skipped_days_and_time_zones():
    clock = Clock()
    stamps = ["2024-03-29 17:00+01:00", "2024-04-01 18:01+02:00"]
    assert np.diff([clock.seconds(stamp) for stamp in stamps]) == 3 * 86400 + 60
