"""Nested cross-validation: a monitor is chosen, trained and quantized without each fold, and then scored on it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import stdev
from typing import Any

import tomlkit

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.dataset import dataset_of
from drivewatch.host.data.folds import Fold, Nesting, Round
from drivewatch.host.evaluation.detection import detection_in, tested
from drivewatch.host.evaluation.metrics import evaluate_monitor, score
from drivewatch.host.evaluation.pooling import pooled
from drivewatch.host.evaluation.reliance import reliance
from drivewatch.host.evaluation.sensitivity import Excerpts, sensitivity
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.baseline import plain_verdicts
from drivewatch.host.training.checkpoints import Checkpoints
from drivewatch.host.training.classifier import learn, parameters_of
from drivewatch.host.training.features import extract, require_enough
from drivewatch.host.training.fit import create_network
from drivewatch.host.training.learned import Learned, Material, Trained, prepare
from drivewatch.host.training.sensor_errors import copies_with_error, with_copies
from drivewatch.host.training.staged import unvaried
from drivewatch.host.training.trials import Candidate, Trials, networks_of

HEADING = "# The candidate that drivewatch train chose. metrics.json lists the others.\n"


@dataclass(frozen=True)
class _Winner:
    candidate: Candidate
    report: dict[str, Any]
    material: Material
    learned: Learned
    parameters: int


def choose_and_train(recipe: Recipe, nesting: Nesting, checkpoints: Checkpoints) -> Trained:
    """The scores are those of the whole procedure, choice included, and not of the one monitor that is returned."""
    trials, scores, folds, shipped = Trials(recipe, checkpoints.within("trials")), [], [], None
    for number, each in enumerate(nesting.scored, 1):
        assert each.test
        winner = _winner(trials, each, checkpoints.within(f"fold {number}"))
        shipped = winner if each is nesting.shipped else None
        scores.append(_scores(winner, each.test))
        folds.append({"name": each.test.name or f"fold {number}", **vars(winner.candidate)})
        folds[-1] |= {key: scores[-1]["int8"][key] for key in ("records", "accuracy")}
        folds[-1] |= {key: value for key, value in winner.report.items() if key == "sensor_errors"}
        said = f"{folds[-1]['accuracy']:.2%} by {winner.candidate.network} on {winner.candidate.front_end}"
        print(f"Test {number}/{len(nesting.scored)}: {said}", file=sys.stderr)
    detection = detection_in([each.pop("tested") for each in scores])
    total = {"detection": detection} | pooled(scores, [fold["records"] for fold in folds])
    plain = {name: each["accuracy"] for name, each in total["plain"].items()}
    total["baseline"] = total.pop("plain")[best := max(plain, key=plain.__getitem__)] | {"method": best}
    if not shipped:
        shipped = _winner(trials, nesting.shipped, checkpoints.within("all"))
        for fold, own in zip(folds, scores, strict=True):
            fold["baseline"] = own["plain"][best]["accuracy"]
        total["cross_validation"] = {"deviation": stdev(fold["accuracy"] for fold in folds), "folds": folds}
    material, learned = shipped.material, shipped.learned
    metrics = nesting.source | {
        "records": {"train": len(material.dataset), "validation": 0, "test": total["int8"]["records"]},
        "training_records_refused": len(material.dataset) - len(material.training.accepted),
        "parameters": shipped.parameters,
        "choice": vars(shipped.candidate) | shipped.report | {"plain": plain},
    }
    excerpts = Excerpts(learned.monitor.recipe)
    for recording in nesting.shipped.training:
        excerpts.offer(recording)
    metrics |= total | _without_validation(learned.report)
    dataset = trials.records.cut(learned.monitor.recipe, nesting.shipped.training)
    return Trained(learned.monitor, learned.tflite, metrics, dataset, excerpts)


def _without_validation(report: Mapping[str, Any]) -> dict[str, Any]:
    """The account of a training without the epochs' validation scores, which here are of the training records."""
    found = dict(report) | {key: _without_validation(value) for key, value in report.items() if isinstance(value, dict)}
    if "history" in found:
        losses = (each["training_loss"] for each in report["history"] if "training_loss" in each)
        found["history"] = [{"training_loss": loss} for loss in losses]
    return found


def _winner(trials: Trials, data: Round, checkpoints: Checkpoints) -> _Winner:
    """The best candidate whose front end leaves enough of each class, trained on all that the round may use."""
    ranking, problems = trials.rank(data.folds), dict[str, InputError]()
    for candidate in (each for each in ranking.candidates if each.front_end not in problems):
        recipe, own = trials.recipe(candidate), checkpoints.within(str(len(problems)))
        try:
            training = trials.records.staged(recipe, data.training)
            require_enough(recipe, {"train": training})
            plain = trials.records.staged(unvaried(recipe, overlap=1), data.training)
            material = prepare(recipe, {"train": training, "validation": plain}, own)
            material = replace(material, rehearsals=trials.rehearsals(candidate.front_end, data.folds))
        except InputError as error:
            problems[candidate.front_end] = error
            continue
        network, errors = create_network(recipe), trials.errors_to_learn(candidate, data.folds)
        copies = (copies_with_error(recipe, data.training, kind, len(training)) for kind in errors)
        features = (extract(recipe, material.frontend, each) for each in copies)
        taught = replace(material, training=with_copies(material.training, features))
        report = ranking.report | ({"sensor_errors": list(errors)} if trials.choice.sensor_errors else {})
        return _Winner(candidate, report, material, learn(recipe, network, taught, own), parameters_of(network))
    raise next(iter(problems.values()))


def _scores(winner: _Winner, fold: Fold) -> dict[str, Any]:
    monitor, material = winner.learned.monitor, winner.material
    recipe, excerpts = monitor.recipe, Excerpts(monitor.recipe)
    dataset = dataset_of(recipe, fold.recordings, "test", excerpts.offer)
    test = extract(recipe, material.frontend, dataset)
    plain = plain_verdicts(recipe, material.training, test)
    return {
        "int8": evaluate_monitor(monitor, dataset),
        **winner.learned.rivals(dataset),
        "plain": {name: score(recipe, test.classes, said, test.reasons) for name, said in plain.items()},
        "tested": tested(monitor, dataset),
        "reliance": reliance(monitor, excerpts),
        "sensitivity": sensitivity(monitor, excerpts),
    }


def chosen_recipe(recipe: Recipe, content: bytes, chosen: Mapping[str, Any]) -> bytes:
    """The recipe's file with the winner as its own front end and network, and with no other candidates."""
    assert recipe.choice
    document = tomlkit.parse(content.decode("utf-8-sig"))
    written, winner = document.unwrap(), recipe.front_ends[chosen["front_end"]]
    choice, tables = written["choice"], {}
    for parsed, table in zip(recipe.choice.front_ends, choice.get("front_ends", []), strict=True):
        if (parsed.stages, parsed.acquisition or recipe.acquisition) == (winner.stages, winner.acquisition):
            tables = {key: table[key] for key in ("acquisition", "stages") if key in table}
    network = networks_of(recipe)[chosen["network"]]
    pairs = zip(
        [recipe.network, *recipe.choice.networks], [written["network"], *choice.get("networks", [])], strict=True
    )
    tables["network"] = next((table for parsed, table in pairs if parsed == network), {"source": network.source})
    if winner.data != recipe.data:
        tables["data"] = {
            key: value for key, value in written.get("data", {}).items() if key != "vary" or winner.data.vary
        }
        tables["data"]["overlap"] = winner.data.overlap
    kept = {key: choice[key] for key in ("folds", "within", "sensor_errors") if key in choice} | {
        "name": chosen["front_end"]
    }
    return (HEADING + tomlkit.dumps(written | tables | {"choice": kept})).encode()
