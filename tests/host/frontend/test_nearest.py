import numpy as np
import pytest

from drivewatch.host.frontend.nearest import SCORE_STEP, NearestSettings
from drivewatch.host.frontend.patches import cover
from drivewatch.host.frontend.signal import Signal

SIGNAL = Signal((1, 1, 6), np.int32, 1)
NOISE = 20


def arc(places, random, off=0):
    """Points along a curve that is about 2,000 times as long as their noise, and `off` to one side of it."""
    curve = np.column_stack([np.cos(places), np.sin(places), places, places**2 / 4, 0 * places, 0 * places])
    return random.normal(20_000 * curve + [0, 0, 0, 0, 0, off], NOISE).astype(np.int32)[:, None, None]


@pytest.fixture(scope="module")
def stage():
    """Two classes meet in the middle of the curve."""
    random, places = np.random.default_rng(0), np.linspace(-1, 1, 4000)
    labelled = arc(places, random), (places > 0).astype(int)[:, None], np.zeros(4000, bool)
    return NearestSettings(kind="nearest", classes=2).design_labelled(SIGNAL, lambda: labelled)


def test_it_parts_classes_that_are_less_than_an_int8_step_apart(stage):
    places = np.repeat([-0.9, -0.003, 0.003, 0.9], 50)
    scores, refused = stage.apply(arc(places, np.random.default_rng(1)), None)
    assert np.array_equal(scores[:, 0, 0].argmax(axis=1), places > 0)
    assert not refused.any()
    assert np.sort(scores[:50, 0, 0]).tolist() == [[0, 255]] * 50


@pytest.mark.parametrize(("place", "off"), [(0.02, 15 * NOISE), (0.5, 150 * NOISE), (1.2, 0), (0.5, 1e9)])
def test_a_record_beside_the_curve_or_beyond_its_end_is_refused(stage, place, off):
    assert stage.apply(arc(np.full(20, place), np.random.default_rng(1), off), None)[1].all()


def test_a_record_far_from_other_classes_may_lie_further_off(stage):
    assert not stage.apply(arc(np.full(20, 0.5), np.random.default_rng(1), 15 * NOISE), None)[1].any()


@pytest.mark.parametrize(
    ("margin", "groups", "shares"), [(0, [], [0, 0, 1]), (100, [], [0, 1, 1]), (100, [0, 0], [0, 0, 0])]
)
def test_a_decoy_refuses_what_would_pass_for_another_group(margin, groups, shares):
    """Class 1 scatters widely. A flawed sensor moves class 0 into its midst."""
    random, places = np.random.default_rng(0), np.zeros(500)
    sound, wide, flawed = (arc(places, random, off) for off in (0, 3000, 3000))
    wide = wide + random.normal(0, 300, wide.shape).astype(np.int32)
    records = np.concatenate([sound, wide, flawed]), np.repeat([0, 1, 0], 500)[:, None], np.arange(1500) >= 1000
    patches = {"layers": [{"patches": 1}], "decoys": {"patches": 1, "directions": 1}}
    settings = NearestSettings(kind="nearest", classes=2, decoy_margin=margin, **patches)
    _, refused = settings.design_labelled(SIGNAL, lambda: records, groups).apply(records[0], None)
    assert refused.reshape(3, -1).mean(axis=1) == pytest.approx(shares, abs=0.05)


def test_a_score_is_the_logarithm_of_a_probability_ratio():
    """Two classes are alike, but one is four times as common."""
    random = np.random.default_rng(0)
    labelled = arc(np.zeros(5000), random), (np.arange(5000) % 5 == 0).astype(int)[:, None], np.zeros(5000, bool)
    settings = NearestSettings(kind="nearest", classes=2, layers=[{"patches": 1, "directions": 1}])
    scores, _ = settings.design_labelled(SIGNAL, lambda: labelled).apply(arc(np.zeros(200), random), None)
    assert SCORE_STEP * np.median(scores[..., 0] - scores[..., 1]) == pytest.approx(np.log(4), abs=0.5)


@pytest.mark.parametrize("points", [np.zeros((1, 3)), np.ones((40, 3)), np.eye(3)])
def test_few_or_equal_records_still_make_a_patch(points):
    assert np.isfinite([patch.costs(points) for patch in cover([points], 4, 2, 1)[0]]).all()


def test_a_curved_class_gets_the_patches_that_a_compact_one_does_not_need():
    classes = [arc(places, np.random.default_rng(0))[:, 0, 0] for places in (np.zeros(500), np.linspace(-1, 1, 500))]
    assert list(map(len, cover(classes, 8, 1, 1))) == [1, 7]


def test_settings_that_do_not_suit_the_recipe_are_refused():
    settings = NearestSettings(kind="nearest", classes=3)
    with pytest.raises(ValueError, match=r"one head of 3 classes, but the heads have \[2, 2\]"):
        settings.check(SIGNAL, [2, 2])
    with pytest.raises(ValueError, match="takes one line of 3 to 128 features"):
        settings.output(Signal((2, 1, 6), np.int32, 1))
