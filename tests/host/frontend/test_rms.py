import numpy as np
import pytest
from scipy.stats import kurtosis

from drivewatch.host.frontend.rms import MEASURES
from tests.host.frontend.chains import through

ALL = {"kind": "rms", "gives": MEASURES}


@pytest.mark.parametrize(("samples", "lines"), [(1003, 4), (32768, 1)])
def test_each_measure_is_the_floats(samples, lines):
    random = np.random.default_rng(0)
    channels = [
        random.normal(-20000, 3, samples),
        random.laplace(0, 1000, samples),
        random.choice([-32768, 32767], samples),
    ]
    counts = np.transpose(channels).round()
    values, signal, _ = through(counts, ALL | {"lines": lines}, adc_bits=16)
    x = counts[: samples - samples % lines].reshape(lines, -1, 3)
    levels = [np.sqrt((x**2).mean(1)), x.mean(1), x.std(1), abs(x).max(1), np.ptp(x, 1)]
    shapes = [abs(x - x.mean(1, keepdims=True)).max(1) / x.std(1), kurtosis(x, 1, fisher=False)]
    values = values.reshape(lines, 3, -1).transpose(2, 0, 1)
    assert values[:5] / 256 == pytest.approx(np.array(levels), rel=1e-4, abs=0.01)
    assert values[5:] / 4096 == pytest.approx(np.array(shapes), rel=5e-3)
    assert signal.rate_hz == 8000 / (samples // lines)


def test_a_constant_has_no_shape():
    assert through(np.full((8, 1), -3), ALL)[0].ravel().tolist() == [768, -768, 0, 768, 0, 0, 0]
