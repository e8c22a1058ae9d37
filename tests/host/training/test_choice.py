"""Nested cross-validation, on made-up tones whose right choice is known."""

import json
import shutil
from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.folds import load_folds
from drivewatch.host.evaluation.evaluate import evaluate_bundle
from drivewatch.host.evaluation.pooling import pooled
from drivewatch.host.evaluation.summary import choice_lines, summary_lines
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import read_recipe
from drivewatch.host.training import pipeline, staged
from drivewatch.host.training.checkpoints import NO_CHECKPOINTS
from drivewatch.host.training.features import design_frontend, extract
from drivewatch.host.training.nested import choose_and_train
from drivewatch.host.training.pipeline import train_bundle
from drivewatch.host.training.solved import Discriminants, Kernel, Logistic
from drivewatch.host.training.trials import Candidate, Trials
from tests.host import tones
from tests.host.autorecipe.captures import tone, write

RECIPE = """
format = 1
name = "tones"
heads.state = ["healthy", "worn"]
sensor = { channels.x = ["x"], rate_hz = 1000, full_scale = 16 }
acquisition = { kind = "window", length = 64 }
stages = [{ kind = "rms" }, { kind = "to_int8", percentile = 100, headroom = 2, max_outside = 1 }]
network = { source = "perceptron", settings.dense = [8] }
data = { folder = "data", paths = "{state}_{load}.csv", group_by = "load" }
[choice]
name = "level"
[[choice.front_ends]]
name = "spectrum"
stages = [{ kind = "spectrum", bands = 4 }, { kind = "log2" }, { kind = "to_int8", from_zero = false, max_outside = 1 }]
"""


def laid_out(folder, signal, text=RECIPE):
    for worn, load in product(range(2), range(4)):
        write(folder / f"data/{('healthy', 'worn')[worn]}_{load}.csv", x=signal(worn, load))
    (folder / "recipe.toml").write_text(text)
    return folder / "recipe.toml"


def ranked(path):
    recipe = read_recipe(path)
    return Trials(recipe, NO_CHECKPOINTS).rank(load_folds(recipe).shipped.folds)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The pitch tells the class, but at load 3 it tells the opposite."""
    folder = tmp_path_factory.mktemp("choice")
    path = laid_out(folder, lambda worn, load: tone((60, 310)[worn ^ (load == 3)], load))
    return folder, train_bundle(path, None, folder / "bundle")


def test_the_headline_is_that_of_all_folds_and_shows_the_bad_one(trained):
    folder, metrics = trained
    folds = metrics["cross_validation"]["folds"]
    assert [(fold["name"], round(fold["accuracy"], 1)) for fold in folds][3] == ("load 3", 0)
    assert metrics["int8"]["records"] == sum(fold["records"] for fold in folds) == 8 * 31
    assert metrics["int8"]["accuracy"] == pytest.approx(np.mean([fold["accuracy"] for fold in folds]))
    assert metrics["cross_validation"]["deviation"] == pytest.approx(np.std([f["accuracy"] for f in folds], ddof=1))
    assert metrics["baseline"]["accuracy"] == max(metrics["choice"]["plain"].values())
    assert metrics["records"]["train"] == 8 * 31
    assert metrics["detection"]["trade"][0]["runs"] == 4
    assert f"{metrics['int8']['accuracy']:.2%} on 248 records, with a standard dev" in next(summary_lines(metrics))
    assert "over 4 folds, from 0.0%" in (folder / "bundle/report.html").read_text()


def test_the_fold_that_is_scored_has_no_say_in_its_choice(trained):
    """The other loads agree that the spectrum is perfect, and only load 3 could have shown otherwise."""
    _, metrics = trained
    last = metrics["cross_validation"]["folds"][3]
    assert (last["front_end"], last["network"]) == ("spectrum", "lda")
    assert max(each["accuracy"] for each in metrics["choice"]["candidates"]) < 0.9


def test_evaluate_gives_the_same_headline_and_scores_new_recordings_itself(trained, tmp_path):
    folder, metrics = trained
    bundle, data = str(folder / "bundle"), shutil.copytree(folder / "data", tmp_path / "data")
    write(data / "worn_9.csv", x=tone(310, 9))
    stored, new = evaluate_bundle(bundle, data), evaluate_bundle(bundle, data, split="new")
    assert (stored["cross_validated"], stored["accuracy"]) == (True, metrics["int8"]["accuracy"])
    assert "Left out 1 recording(s) added" in stored["notes"][1]
    assert (new["cross_validated"], new["records"]) == (False, 31)
    assert "flatters" in evaluate_bundle(bundle, split="all")["notes"][0]
    (data / "worn_0.csv").rename(data / "healthy_7.csv")
    with pytest.raises(InputError, match=r"healthy_7\.csv had another label"):
        evaluate_bundle(bundle, data)


def test_the_bundle_s_recipe_is_the_winner_alone(trained):
    folder, metrics = trained
    own, chosen = read_recipe(folder / "bundle/recipe.toml"), metrics["choice"]
    assert own.stages == read_recipe(folder / "recipe.toml").front_ends[chosen["front_end"]].stages
    assert list(own.front_ends) == [chosen["front_end"]] and chosen["network"].startswith(own.network.source)
    assert str(folder) not in json.dumps(json.loads((folder / "bundle/metrics.json").read_text()))


def test_a_linear_model_wins_unless_the_task_needs_more(tmp_path):
    loud = laid_out(tmp_path / "loud", lambda worn, load: (1 + 2 * worn) * tone(60, load))
    assert ranked(loud).candidates == [Candidate("level", "lda")]
    halves = np.repeat([1, 9], [1024, 976])
    either = laid_out(tmp_path / "either", lambda worn, load: (halves if worn else 4) * tone(60, load))
    assert ranked(either).candidates[0] == Candidate("level", "perceptron (dense = [8])")


def test_of_equal_networks_one_that_bears_the_variation_wins(tmp_path):
    """A plane midway between the classes parts them, but the louder class strays across it when the gain varies."""
    text = RECIPE[: RECIPE.index("[[choice")].replace('group_by = "load"', 'group_by = "load", vary.gain = 0.9')
    ranking = ranked(laid_out(tmp_path, lambda worn, load: (0.3 + 2.7 * worn) * tone(60, load), text))
    plane, larger = ranking.report["candidates"]
    assert plane["accuracy"] == larger["accuracy"] == 1 and plane["varied"] < 0.95 < larger["varied"]
    assert ranking.candidates[0].network == larger["network"]


def test_a_candidate_that_cannot_catch_up_is_given_up(tmp_path):
    text = RECIPE.replace('"spectrum"\nstages', '"pitch"\nstages').replace('"level"', '"spectrum"')
    own, other = (line for line in text.splitlines() if line.startswith("stages"))
    text = text.replace(own, "OWN").replace(other, own).replace("OWN", other)
    ranking = ranked(laid_out(tmp_path, lambda worn, load: tone((60, 310)[worn ^ (load == 3)], load), text))
    given_up = [each for each in ranking.report["candidates"] if each["given_up"]]
    assert given_up and all(each["front_end"] == "pitch" for each in given_up)
    assert ranking.candidates[0].front_end == "spectrum"


@pytest.mark.parametrize("baseline", ["", 'baseline.stage = "decimate"', 'baseline.stage = "decimate_2"'])
def test_shared_records_give_the_features_of_the_whole_front_end(tmp_path, baseline):
    halved = '{ kind = "decimate", factor = 2 }, ' * 2
    text = RECIPE.replace('{ kind = "rms" }', halved + '{ kind = "rms" }').replace("length = 64", "length = 256")
    text = text[: text.index("[[choice")].replace("[choice]", f"{baseline}\n[choice]")
    text = text.replace('group_by = "load"', 'group_by = "load", overlap = 2, vary.gain = 0.2')
    recipe = read_recipe(laid_out(tmp_path, lambda worn, load: (1 + worn) * tone(20, load), text))
    records, nesting = staged.Records(), load_folds(recipe)
    with mock.patch.object(staged, "dataset_of", wraps=staged.dataset_of) as cut:
        *_, shared = (records.staged(recipe, each.training) for each in nesting.scored)
    assert cut.call_count == 8
    whole = staged.Records().cut(recipe, nesting.scored[-1].training)
    found, expected = (extract(recipe, design_frontend(recipe, each), each) for each in (shared, whole))
    np.testing.assert_equal(vars(found), vars(expected))


def test_a_front_end_that_refuses_the_data_is_passed_over(tmp_path):
    text = RECIPE.replace("percentile = 100, headroom = 2, max_outside = 1", "percentile = 51, max_outside = 0")
    text = text.replace('{ kind = "rms" }', '{ kind = "decimate", factor = 2 }')
    recipe = read_recipe(laid_out(tmp_path, lambda worn, load: tone(60 + 250 * worn, load), text))
    metrics = choose_and_train(recipe, load_folds(recipe), NO_CHECKPOINTS).metrics
    assert metrics["choice"]["front_end"] == "spectrum" and metrics["int8"]["accuracy"] > 0.95
    assert all(each["accuracy"] <= 0.5 for each in metrics["choice"]["candidates"] if each["front_end"] == "level")


def test_a_front_end_that_cannot_be_trained_is_passed_over_with_its_cause(tmp_path):
    stages = 'stages = [{ kind = "rms" }, { kind = "to_int8" }]'
    long = f'[[choice.front_ends]]\nname = "long"\nacquisition = {{ kind = "window", length = 8192 }}\n{stages}\n'
    text = RECIPE.replace("[[choice.front_ends]]", long + "[[choice.front_ends]]")
    ranking = ranked(laid_out(tmp_path, lambda worn, load: tone(60 + 250 * worn, load), text))
    assert ranking.candidates[0].front_end == "spectrum" and list(ranking.report["failed"]) == ["long"]


def test_a_new_load_is_familiar_as_far_as_the_folds_differ_and_no_further(tmp_path):
    def loaded(worn, load):
        return (1 + load / 2) * tone(60 + 250 * worn, load)

    recipe = read_recipe(laid_out(tmp_path, loaded))
    trained = choose_and_train(recipe, load_folds(recipe), NO_CHECKPOINTS)
    assert trained.metrics["int8"]["refused"].get("unfamiliar", 0) < 5
    stranger = trained.monitor.recipe.sensor.digitize(np.random.default_rng(0).normal(0, 2, (64, 1)))
    assert trained.monitor.run(Stream(stranger, np.empty(0, np.int64))).reason is Reason.UNFAMILIAR


def test_an_interrupted_choice_goes_on_to_the_same_bundle(trained, tmp_path):
    folder, _ = trained
    with mock.patch.object(pipeline, "choose_vectors", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        train_bundle(folder / "recipe.toml", None, tmp_path / "bundle")
    with mock.patch.object(Trials, "_judged", side_effect=AssertionError("a trial was repeated")):
        train_bundle(folder / "recipe.toml", None, tmp_path / "bundle")
    assert (tmp_path / "bundle/bundle.json").read_text() == (folder / "bundle/bundle.json").read_text()


def test_a_simulator_keeps_its_test_part(tmp_path):
    path = tones.write_recipe(tmp_path, "epochs = 12", "epochs = 1", "[choice]\nfolds = 3\n")
    metrics = train_bundle(path, None, tmp_path / "bundle")
    assert metrics["records"] == {"train": 204, "validation": 0, "test": 36}
    assert metrics["choice"]["network"] == "lda" and "cross_validation" not in metrics
    assert evaluate_bundle(str(tmp_path / "bundle"))["accuracy"] == metrics["int8"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('name = "level"', 'name = "spectrum"', "two front ends are named 'spectrum'"),
        ("bands = 4", "bands = 4, frame = 128", "with the front end 'spectrum'"),
        ("[choice]", 'decision.kind = "alarm"\n[choice]', "for classifiers"),
    ],
)
def test_a_mistake_in_a_candidate_is_named(tmp_path, old, new, said):
    (tmp_path / "recipe.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError, match=said):
        read_recipe(tmp_path / "recipe.toml")


def test_a_recipe_without_a_choice_is_told_when_its_baseline_is_clearly_ahead():
    def said(baseline):
        return list(
            choice_lines({"int8": {"accuracy": 0.4}, "baseline": {"accuracy": baseline}, "records": {"test": 99}})
        )

    assert "42 points ahead" in said(0.82)[0]
    assert not said(0.41)


@pytest.mark.parametrize(
    ("network", "original"),
    [(Discriminants([5], [3], 0), LinearDiscriminantAnalysis("lsqr")), (Logistic([5], [3]), LogisticRegression(C=2))],
)
def test_the_linear_networks_agree_with_scikit_learn(network, original):
    random = np.random.default_rng(0)
    classes = random.choice(3, 500, p=[0.6, 0.3, 0.1])
    points = (random.normal(size=(500, 5)) + random.normal(size=(3, 5))[classes]) * [1, 2, 3, 0.5, 1] + 2
    network.solve(0, images := torch.tensor(points).float(), classes[:, None], np.ones(500), 0)
    standard = (points - points.mean(axis=0)) / points.std(axis=0)
    expected = original.fit(standard, classes).predict_proba(standard)
    assert network(images).softmax(dim=1).detach().numpy() == pytest.approx(expected, abs=0.01)


def test_the_kernel_network_answers_as_its_svm_does():
    points, asked = np.random.default_rng(0).normal(size=(2, 400, 2))
    classes = np.stack([np.hypot(*points.T) > 1.2, points.prod(axis=1) > 0], axis=1).astype(np.int64)
    (network := Kernel([2], [2, 2])).solve(0, torch.tensor(points).float(), classes, np.ones(400), 0)
    said = network(torch.tensor(asked).float()).reshape(-1, 2, 2).argmax(dim=2).numpy()
    assert np.mean([SVC().fit(points, head).predict(asked) for head in classes.T] == said.T) > 0.97


def test_pooling_sums_counts_and_weights_shares_by_records():
    one = {"records": 10, "right": 1.0, "refused": {}, "trials": [{"level": 0.01, "reason": None}]}
    other = {"records": 30, "right": 0.6, "refused": {"stuck": 2}, "trials": [{"level": 0.01, "reason": "stuck"}]}
    assert pooled([one, other], [1, 1]) == other | {"records": 40, "right": pytest.approx(0.7)}
