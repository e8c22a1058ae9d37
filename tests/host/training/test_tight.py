import numpy as np
import pytest

from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import Features
from drivewatch.host.training.tight import fit_tight

CENTRES = np.array([[0, 0, 3], [7, 7, 3.2], [30, 30, 4]])
"""The negative sequence in percent, and the level in amperes."""


def recipe_of(stages=({"kind": "sequence", "fundamental_hz": 50, "gives": ["negative", "positive"]},), **tight):
    return Recipe.model_validate(
        {
            "format": 1,
            "name": "toy",
            "heads": {"short": ["healthy", "small", "large"]},
            "sensor": {"rate_hz": 1000, "full_scale": 8, "channels": {name: [name] for name in "abc"}},
            "acquisition": {"kind": "window", "length": 200},
            "stages": [*stages, {"kind": "to_int8", "headroom": 1.3, "room_below": 0.3}],
            "network": {"source": "lda"},
            "training": {"tight": tight},
        }
    )


def test_each_class_gets_room_by_its_size_and_its_level_whatever_a_few_labels_say():
    recipe, classes = recipe_of(within_percent={"positive": 3}), np.arange(300) % 3
    readings = np.random.default_rng(0).normal(CENTRES[classes], [0.2, 0.2, 0.001])
    classes[:60:3] = 1

    def lines(values):
        return np.rint(values / [each.step for each in recipe.network_input.quantities]).astype(int)[:, None, None]

    to_int8 = recipe.stages[-1].design(recipe.signals["sequence"], lines(readings))
    training = Features(to_int8.apply(lines(readings), None)[0], None, np.zeros(300, np.uint8), classes[:, None])
    familiar = fit_tight(recipe, Frontend(None, (to_int8,)), training)

    def refused(values):
        return familiar.refuses(to_int8.apply(lines(values), None)[0]).tolist()

    assert refused(CENTRES - [0.8, 0, 0]) == refused(CENTRES * [1, 1, 0.975]) == [False] * 3
    assert refused(CENTRES - [3, 0, 0]) == [True, True, False]
    assert refused(CENTRES * [1, 1, 1.035]) == [True] * 3


def test_it_needs_named_features():
    with pytest.raises(ValueError, match="did you mean 'positive'"):
        recipe_of(within_percent={"positiv": 3})
    with pytest.raises(ValueError, match="one line of named features"):
        recipe_of(stages=())
