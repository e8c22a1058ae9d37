from dataclasses import replace

import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.dataset import load_dataset
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.simulator import band_limited
from drivewatch.host.training.familiar import fit_familiar
from drivewatch.host.training.features import Features, design_frontend, extract
from drivewatch.host.training.fit import create_network, fit, predict
from tests.host import tones
from tests.host.data.test_dataset import RULES
from tests.host.training import toys


def test_hardening_records_are_learned_but_stay_unfamiliar(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(np.sin(2 * np.pi * np.arange(80_000) / 16), 0.02))
    recipe = tones.recipe(tmp_path, more=RULES + "harden = { gain = 1 }")
    datasets = [load_dataset(recipe, part, tmp_path) for part in ("train", "validation")]
    frontend = design_frontend(recipe, datasets[0])
    training, validation = (extract(recipe, frontend, each) for each in datasets)
    hardening = training.reasons == Reason.UNFAMILIAR
    assert hardening.mean() == pytest.approx(0.5, abs=0.1)
    assert len(training.accepted) == len(hardening)
    refused = fit_familiar(recipe, training, validation).refuses(training.images)
    assert refused[hardening].mean() > 0.7
    assert not refused[~hardening].any()


@pytest.mark.parametrize("network", [{}, {"network": {"source": "lda"}}])
def test_decoys_get_no_verdict_and_the_other_records_keep_theirs(network):
    recipe, sound, decoys = (
        toys.recipe({"decision.decoys": True} | network),
        toys.blobs((99, 99), 0, 5),
        toys.blobs((50, 50), 1, 5),
    )
    decoys.images[:, 0, 1] = 120
    marked = replace(decoys, reasons=np.full(100, Reason.UNFAMILIAR, np.uint8))
    training = Features(*map(np.concatenate, zip(vars(sound).values(), vars(marked).values(), strict=True)))
    trained = fit(recipe, create_network(recipe), training, sound).network
    rule = recipe.decision.design(recipe.classes, 0.1)
    (classes, uncertain), (_, refused) = (
        rule.apply(np.int8((10 * predict(recipe, trained, each.images)).clip(-128, 127))) for each in (sound, decoys)
    )
    assert ((classes == sound.classes)[:, 0] & ~uncertain).mean() > 0.9 and refused.mean() > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"heads.size": ["small", "large"]}, "single head"), ({"choice.sensor_errors": True}, "turn one off")],
)
def test_decoys_are_refused_where_they_would_mislead(changes, message):
    with pytest.raises(InputError, match=message):
        toys.recipe({"decision.decoys": True} | changes)


def test_a_band_limited_sensor_passes_slow_signals_and_stops_fast_ones():
    random, waves = np.random.default_rng(0), np.sin(2 * np.pi * np.arange(4000)[:, None] * [0.001, 0.4])
    for _ in range(20):
        slow, fast = band_limited(waves, 0.02, random)[1000:-100].std(axis=0) / waves[1000:-100].std(axis=0)
        assert slow == pytest.approx(1, abs=0.02)
        assert fast < 0.1
