import numpy as np
import pytest
from scipy.signal import welch

from drivewatch.host.frontend.spectrum import OUTPUT_GAIN
from tests.host.frontend.chains import RATE_HZ, seconds, through

SPECTRUM = {"kind": "spectrum"}


@pytest.mark.parametrize("frame", [None, 256])
def test_bands_are_welchs(frame):
    counts, size = np.random.default_rng(0).normal(0, [3000, 30], (2048, 2)).round(), frame or 2048
    bands, *_ = through(
        counts, SPECTRUM | {"frame": frame, "bands": 21, "low_hz": 2 * RATE_HZ / size, "high_hz": 127 * RATE_HZ / size}
    )
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    density = welch(counts, RATE_HZ, window, detrend=False, axis=0)[1]
    assert bands[0] / OUTPUT_GAIN == pytest.approx(
        np.sqrt(density[2:128].reshape(21, 6, 2).sum(1) * RATE_HZ / size), rel=5e-4
    )


@pytest.mark.parametrize("window", ["hann", "blackman_harris", "none"])
@pytest.mark.parametrize("samples", [1000, 1024, 32768])
def test_a_tone_gives_its_rms_whatever_the_window_length_and_offset(window, samples):
    counts = 5000 + 1000 * np.sqrt(2) * np.sin(2 * np.pi * 1500 * seconds(samples))
    (bands,), *_ = through(counts, SPECTRUM | {"bands": 4, "window": window, "offset": True})
    assert bands[:, 0] / OUTPUT_GAIN == pytest.approx([5000, 0, 1000, 0, 0], abs=40 if window == "none" else 1)


def test_lines_follow_a_tone_that_steps():
    counts = 1000 * np.sin(2 * np.pi * np.repeat([500, 1500, 3500, 2500], 500)[:, None] * seconds(2000))
    lines, signal, _ = through(counts, SPECTRUM | {"bands": 4, "lines": 4, "frame": 200})
    assert lines[..., 0].argmax(axis=1).tolist() == [0, 1, 3, 2]
    assert signal.rate_hz == RATE_HZ / (5 * 94)  # 20 frames, whose starts share 1,800 samples


def test_log_spacing_gives_octaves_and_no_band_under_a_bin():
    settings = SPECTRUM | {"spacing": "log", "low_hz": 125, "bands": 5}
    for band, hz in enumerate(177 * 2 ** np.arange(5)):
        assert through(1000 * np.sin(2 * np.pi * hz * seconds(1024)), settings)[0].argmax() == band
    noise = np.random.default_rng(0).normal(0, 1000, (128, 1))
    assert np.array_equal(through(noise, SPECTRUM | {"spacing": "log"})[0], through(noise, SPECTRUM | {"bands": 63})[0])
