"""Clarke and Park."""

import numpy as np
import pytest

from tests.host.frontend.chains import seconds, three_phases, through

CLARKE = {"kind": "clarke"}


@pytest.mark.parametrize("adc_bits", [12, 15, 16])
def test_clarke_is_the_textbooks_and_passes_other_channels_on(adc_bits):
    counts = np.random.default_rng(0).integers(-(1 << adc_bits - 1), 1 << adc_bits - 1, (500, 4))
    values, signal, _ = through(counts, CLARKE | {"phases": ["d", "a", "b"], "zero": True}, adc_bits=adc_bits)
    b, c, other, a = counts.T * 2.0 ** (15 - adc_bits)
    assert signal.channels == ("c", "zero", "alpha", "beta")
    assert pytest.approx(np.array([other, (a + b + c) / 3, (2 * a - b - c) / 3, (b - c) / 3**0.5]), abs=1.3) == values.T


def test_two_phases_stand_for_three():
    angles = 2 * np.pi * 50 * seconds(500)
    values, *_ = through(three_phases(angles, 9000)[:, :2], CLARKE)
    assert values == pytest.approx(9000 * np.hstack([np.cos(angles), np.sin(angles)]), abs=1.5)


@pytest.mark.parametrize("before", [[], [CLARKE]])
@pytest.mark.parametrize("pole_pairs", [1, 3])
def test_park_follows_an_encoder_through_a_reversal(before, pole_pairs):
    shaft = 40 * np.sin(2 * np.pi * 3 * seconds(2000))
    counts = np.hstack([three_phases(pole_pairs * shaft, 3000 - 8000j), shaft % (2 * np.pi) * 4096])
    park = {"kind": "park", "angle": "d", "turn": 2 * np.pi / pole_pairs}
    values, signal, _ = through(counts * [2, 2, 2, 1], *before, park, adc_bits=16)
    assert signal.channels == ("d", "q")
    assert abs(values - [3000, -8000]).max() < 2 + 3.5 * pole_pairs


@pytest.mark.parametrize("fundamental_hz", [73, [40, 200]])
def test_park_by_its_own_angle_turns_the_negative_sequence_into_a_ripple(fundamental_hz):
    angles = 2 * np.pi * 73 * seconds(3000) + 2
    values, *_ = through(three_phases(angles, 9000, 200), {"kind": "park", "fundamental_hz": fundamental_hz})
    assert abs(values @ [1, 1j] - (9000 + 200 * np.exp(-2j * angles[:, 0]))).max() < 10
