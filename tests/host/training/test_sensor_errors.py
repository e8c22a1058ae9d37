"""A chosen classifier learns its sensors' errors where that helps, and a reading beyond its range is refused."""

import numpy as np

from drivewatch.host.autorecipe.candidates import plans_for
from drivewatch.host.autorecipe.signal import Character
from drivewatch.host.data.folds import load_folds
from drivewatch.host.recipe import read_recipe
from drivewatch.host.training.checkpoints import NO_CHECKPOINTS
from drivewatch.host.training.nested import choose_and_train
from drivewatch.host.training.trials import Candidate, Trials
from tests.host.autorecipe.captures import write

RECIPE = """
format = 1
name = "levels"
heads.state = ["healthy", "worn", "broken"]
sensor = { channels = { x = ["x"], y = ["y"] }, rate_hz = 1000, full_scale = 64 }
acquisition = { kind = "window", length = 64 }
stages = [
    { kind = "rms", gives = ["mean"] },
    { kind = "to_int8", from_zero = false, percentile = 100, headroom = 1.2, max_outside = 1 },
]
network.source = "lda"
decision.refuse_unfamiliar = false
data = { folder = "data", paths = "{state}_{load}.csv", group_by = "load" }
"""


def recipe_for(folder, step, learned="true"):
    """The classes are clearly apart in x, but by less than 1 % of it. In the noisy y they are `step` apart."""
    random = np.random.default_rng(0)
    for number, state in enumerate(["healthy", "worn", "broken"], -1):
        for load in range(3):
            x, y = random.normal([[20 + 0.1 * number], [step * number]], [[0.02], [6]], (2, 64 * 100))
            write(folder / f"data/{state}_{load}.csv", x=x, y=y)
    (folder / "recipe.toml").write_text(f"{RECIPE}choice.sensor_errors = {learned}")
    return read_recipe(folder / "recipe.toml")


def test_the_winner_learns_not_to_rest_on_what_a_sensor_error_changes(tmp_path):
    def wrong(learned):
        recipe = recipe_for(tmp_path, 10, learned)
        metrics = choose_and_train(recipe, load_folds(recipe), NO_CHECKPOINTS).metrics
        assert metrics["int8"]["accuracy"] > 0.98
        return max(trial["wrong"] for trial in metrics["sensitivity"]["trials"])

    assert wrong("false") > 0.1
    assert wrong("true") <= 0.02


def test_an_error_that_looks_like_another_class_is_not_learned(tmp_path):
    recipe = recipe_for(tmp_path, 0)
    learned = Trials(recipe, NO_CHECKPOINTS).errors_to_learn(Candidate("own", "lda"), load_folds(recipe).shipped.folds)
    assert "gain" not in learned


def test_init_refuses_a_reading_beyond_its_range_and_watches_the_zero_sequence():
    plans = {plan.name: plan for plan in plans_for(1000, 256, 3, Character((49, 51), 500, [list("abc")]))}
    assert plans["unbalance of a, b, c"].stages[0]["gives"] == ["negative", "zero"]
    assert [plans[name].to_int8["max_outside"] for name in ("unbalance of a, b, c", "statistics", "spectrum")] == [
        0,
        0,
        1,
    ]
