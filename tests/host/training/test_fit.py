import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

from drivewatch.codegen.errors import InputError
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.training import pipeline, svm
from drivewatch.host.training.features import require_enough
from drivewatch.host.training.fit import create_network, fit, predict, winners
from tests.host.training import toys

SVM = {"source": "drivewatch.host.training.svm:SupportVectorMachine", "settings": {"penalties": [0.1], "ridges": [1]}}


def fitted(changes, counts=(64, 64), apart=6):
    recipe = toys.recipe(changes)
    return recipe, fit(recipe, create_network(recipe), toys.blobs(counts, 0, apart), toys.blobs(counts, 1, apart))


@pytest.mark.parametrize(
    ("optimizer", "kind"), [("adamw", "AdamW"), ("adam", "Adam"), ("sgd", "SGD"), ("rmsprop", "RMSprop")]
)
def test_each_optimizer_learns_with_its_momentum_and_a_dropping_rate(optimizer, kind):
    seen = []

    def note(used, *_):
        (group,) = used.param_groups
        seen.append((type(used).__name__, group.get("momentum") or group["betas"][0], group["lr"]))

    rate = 0.5 if optimizer == "sgd" else 0.05
    training = {"optimizer": optimizer, "momentum": 0.7, "learning_rate": rate, "drop_period": 3, "drop_factor": 0.5}
    with register_optimizer_step_pre_hook(note):
        _, result = fitted({"training": training | {"epochs": 7, "batch_size": 16, "weight_decay": 0}})
    assert seen == [(kind, 0.7, rate)] * 24 + [(kind, 0.7, rate / 2)] * 24 + [(kind, 0.7, rate / 4)] * 8
    assert result.history[result.best_epoch - 1]["validation_accuracy"] > 0.9


def test_the_svms_solver_for_many_records_puts_the_boundary_where_the_exact_one_does(monkeypatch):
    def recall():
        recipe, result = fitted({"network": SVM}, (1400, 200), apart=2)
        return winners(recipe, predict(recipe, result.network, toys.blobs((0, 2000), 2).images)).mean()

    whole = recall()
    monkeypatch.setattr(svm, "MANY_RECORDS", 200)
    assert 0 < abs(recall() - whole) < 0.12 and whole < 0.65


def test_the_training_seed_changes_the_weights():
    first, same, other = (fitted({"training.seed": seed})[1].history for seed in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize("changes", [{}, {"network": SVM}])
def test_a_rare_class_is_not_ignored(changes):
    def recall(more):
        recipe, result = fitted(changes | more, (1500, 30), apart=1.7)
        return winners(recipe, predict(recipe, result.network, toys.blobs((0, 500), 2, 1.7).images)).mean()

    assert recall({"training.balance_above": 1000}) < 0.2
    assert recall({}) > 0.6


@pytest.mark.parametrize(
    ("part", "counts", "overlap", "message"),
    [
        ("train", (50, 3), 1, "4 or more records in the train part, but pitch = high has 3. Add more"),
        ("train", (50, 12), 4, "pitch = high has 3"),
        ("validation", (0, 5), 1, "1 or more records in the validation part, but pitch = low has 0"),
        ("test", (5, 0), 1, "test part, but pitch = high has 0"),
    ],
)
def test_a_scarce_class_is_named(part, counts, overlap, message):
    with pytest.raises(InputError, match=message):
        require_enough(toys.recipe({"data.overlap": overlap}), {part: toys.blobs(counts, 0)}, every_class=True)


def test_a_chosen_part_may_lack_a_class_but_not_lose_it_to_the_front_end():
    require_enough(toys.recipe(), {"validation": toys.blobs((9, 0), 0)})
    records = toys.blobs((9, 2), 0)
    records.reasons[9:] = Reason.CLIPPED
    with pytest.raises(InputError, match=r"high has 0 \(the front end refuses 2 more.*end of the ADC"):
        require_enough(toys.recipe(), {"validation": records})


def test_too_little_data_stops_training_before_the_front_end_is_designed(tmp_path, monkeypatch):
    monkeypatch.delattr(pipeline, "prepare")
    with pytest.raises(InputError, match="pitch = shrill has 0"):
        pipeline.train_bundle(
            toys.write_recipe(tmp_path, {"heads.pitch": ["low", "high", "shrill"]}), None, tmp_path / "b"
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("images.flatten(1)", "images.flatten(1).sort(1)[0]", "(?s)cannot go to the target.*TopK"),
        ("images.flatten(1)", "images.view(1, -1)", "cannot take the front end's.*line 26"),
        (".relu()", ".sigmoid().mul_(2)", "cannot be trained.*inplace"),
        ("return self.last", "return 0, self.last", "gives a tuple"),
    ],
)
def test_a_fault_in_a_users_network_is_named_before_any_data_is_read(tmp_path, monkeypatch, old, new, message):
    monkeypatch.delattr(pipeline, "load_parts")
    recipe = toys.write_recipe(tmp_path, toys.OWN)
    (tmp_path / "net.py").write_text(toys.NETWORK.replace(old, new))
    with pytest.raises(InputError, match=message):
        pipeline.train_bundle(recipe, None, tmp_path / "bundle")
