from dataclasses import replace

import numpy as np
import pytest

from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.dataset import Recording, load_dataset, recordings, simulated
from drivewatch.host.evaluation import sensitivity as module
from drivewatch.host.evaluation.metrics import evaluate_monitor
from drivewatch.host.evaluation.sensitivity import Excerpts, sensitivity, spoil
from drivewatch.host.evaluation.summary import percent
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.resolve import find_bundle
from tests.host import tones


def recording(counts, classes=(0, 0), **more):
    counts = np.asarray(counts, np.int16)
    return Recording(Stream(counts.reshape(len(counts), -1), np.empty(0, np.int64)), list(classes), None, **more)


def by_name(found):
    return {(trial["change"], trial["level"]): trial for trial in found["trials"]}


def test_the_sample_is_bounded_seeded_and_even(tmp_path):
    def sample():
        excerpts = Excerpts(tones.recipe(tmp_path))
        excerpts.offer(recording(np.arange(3000).repeat(128)))
        excerpts.offer(recording(np.arange(3000, 4000).repeat(128), (1, 2)))
        excerpts.offer(recording(np.zeros(127), (0, 1)))
        assert set(excerpts.examples) == {(0, 0), (1, 0), (0, 1), (1, 2)}
        assert all(each.stream.counts.shape == (128, 1) and each.stream.counts.base is None for each in excerpts)
        assert not any(np.ptp(each.stream.counts) for each in excerpts), "each is one of the test's own windows"
        return [int(each.stream.counts[0, 0]) for each in excerpts]

    windows = sample()
    assert windows == sample()
    assert len(set(windows)) == module.MAX_EXCERPTS
    assert np.histogram(windows, 4, (0, 4000))[0] == pytest.approx([50] * 4, abs=18)


def test_each_change_has_its_stated_size(tmp_path):
    recipe, clean, swing = tones.recipe(tmp_path), recording(np.full((20_000, 8), 10_000)), np.full(8, 2000.0)

    def change(kind, given=clean):
        return spoil(recipe, given, kind, 0.05, swing, np.random.default_rng(0)).stream.counts - given.stream.counts

    assert set(change("gain").flat) == {-500, 500}
    assert set(change("offset").flat) == {-100, 100}
    assert change("noise").std(axis=0) == pytest.approx(100, rel=0.03)
    assert change("noise", replace(clean, stands_for_s=20 * 100)).std() == pytest.approx(10, rel=0.03)
    assert not change("none").any()
    assert not change("gain", recording([[32767] * 8, [-32768] * 8])).any(), "a clipped sample stays clipped"
    assert set(change("gain", recording([[32000] * 8])).flat) == {-1600, 767}


def test_an_alarm_is_followed_through_whole_runs_and_its_sensor_checks_act():
    monitor = read_bundle(find_bundle("clogging")).monitor
    few = monitor.recipe.model_copy(update={"data": monitor.recipe.data.model_copy(update={"test": 0.025})})
    excerpts = Excerpts(few)
    scores = evaluate_monitor(monitor, load_dataset(few, "test", None, excerpts.offer))
    found = sensitivity(monitor, excerpts)
    trials = by_name(found)
    assert (found["records"], trials["none", 0]["right"]) == (scores["records"], scores["accuracy"])
    assert all(each["right"] + each["refused"] + each["wrong"] == pytest.approx(1) for each in trials.values())
    assert trials["none", 0]["false_alarms"] == 0 < trials["gain", 0.05]["false_alarms"]
    assert trials["gain", 0.2]["reason"] == "operating_point"


def test_a_long_average_keeps_its_reference_and_is_refused_when_spoilt():
    monitor = read_bundle(find_bundle("igbt")).monitor
    excerpts = Excerpts(monitor.recipe)
    for load in simulated(monitor.recipe, "test")[:4]:
        excerpts.offer(load())
    trials = by_name(sensitivity(monitor, excerpts))
    assert trials["none", 0]["right"] > 0.9
    assert (trials["noise", 0.2]["refused"], trials["noise", 0.2]["wrong"]) == (1, 0)


def test_without_a_whole_record_nothing_is_claimed():
    monitor = read_bundle(find_bundle("clogging")).monitor
    excerpts, run = Excerpts(monitor.recipe), next(recordings(monitor.recipe, "test"))
    excerpts.offer(replace(run, stream=run.stream.cut(0, 100)))
    assert sensitivity(monitor, excerpts) is None


def test_a_few_never_round_to_none():
    shares = 0, 1, 0.256, 0.0002, 0.99999, None
    assert list(map(percent, shares)) == ["0.0%", "100.0%", "25.6%", "0.02%", "99.999%", "-"]
