"""The steps from a recipe to a bundle. The test part is used last, and for nothing but the scores."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from drivewatch.codegen.output import OutputFolder
from drivewatch.host.bundle import FILES, INDEX, write_bundle
from drivewatch.host.data.dataset import Dataset, load_parts
from drivewatch.host.data.folds import load_folds
from drivewatch.host.evaluation.detection import detection
from drivewatch.host.evaluation.metrics import evaluate_monitor
from drivewatch.host.evaluation.reliance import reliance
from drivewatch.host.evaluation.sensitivity import Excerpts, sensitivity
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe, read_recipe
from drivewatch.host.recipe.data import PARTS, Part
from drivewatch.host.recipe.origin import note_origin
from drivewatch.host.reports.bundle_report import write_training_report
from drivewatch.host.training.checkpoints import (
    NO_CHECKPOINTS,
    Checkpoints,
    checkpoints_for,
    code_identity,
    data_identity,
)
from drivewatch.host.training.choose_vectors import choose_vectors
from drivewatch.host.training.classifier import parameters_of
from drivewatch.host.training.digest import digest
from drivewatch.host.training.export import require_exportable
from drivewatch.host.training.features import require_enough
from drivewatch.host.training.fit import create_network, create_teachers
from drivewatch.host.training.learned import Learned, Material, Trained, prepare
from drivewatch.host.training.nested import choose_and_train, chosen_recipe
from drivewatch.host.training.trials import networks_of


def train_bundle(recipe_path: Path, data: Path | None, output: Path) -> dict[str, Any]:
    """Returns the bundle's metrics. If an earlier call was interrupted, this one goes on from there."""
    recipe, recipe_file = read_recipe(recipe_path), recipe_path.read_bytes()
    (destination := OutputFolder(output, "train", [recipe_path, data])).check([INDEX, *FILES])
    network = create_network(recipe)
    if recipe.has_network:
        require_exportable(recipe, network)
    with (_by_choice if recipe.choice else _on_the_split)(recipe, network, data, output) as trained:
        metrics = dict(trained.metrics)
        # The account names files that are no part of the monitor, so it stays out of the bundle.
        account = {"account": metrics.pop("account")} if "account" in metrics else {}
        recipe_file = chosen_recipe(recipe, recipe_file, metrics["choice"]) if recipe.choice else recipe_file
        vectors = choose_vectors(trained.monitor, trained.dataset)
        with destination.writing() as folder:
            bundle_digest = write_bundle(folder, trained.monitor, recipe_file, trained.tflite, vectors, metrics)
    note_origin(bundle_digest, output, recipe_path, recipe_file, data)
    write_training_report(output, trained.excerpts)
    return metrics | account


@contextmanager
def _on_the_split(recipe: Recipe, network: nn.Module, data: Path | None, output: Path) -> Iterator[Trained]:
    """The checkpoints are kept until the block ends."""
    datasets, source = load_parts(recipe, data, (excerpts := Excerpts(recipe)).offer)
    require_enough(recipe, datasets, every_class=not recipe.data.named_groups)
    with checkpoints_for(output, identity(recipe, network, datasets)) as checkpoints:
        monitor, tflite, metrics = train_monitor(recipe, network, datasets, checkpoints)
        metrics |= {"reliance": reliance(monitor, excerpts), "sensitivity": sensitivity(monitor, excerpts)}
        metrics["detection"] = detection(monitor, datasets["test"])
        yield Trained(monitor, tflite, source | metrics, datasets["train"], excerpts)


@contextmanager
def _by_choice(recipe: Recipe, network: nn.Module, data: Path | None, output: Path) -> Iterator[Trained]:
    networks = [create_network(recipe, each) for each in networks_of(recipe).values()]
    for other in networks if recipe.choice and recipe.choice.networks else ():
        require_exportable(recipe, other)
    nesting = load_folds(recipe, data)
    known = (part for each in nesting.shipped.training for part in (each.stream.counts, each.classes, each.conditions))
    code = code_identity(*networks, *create_teachers(recipe))
    with checkpoints_for(output, digest(recipe.model_dump_json(), code, nesting.source, *known)) as checkpoints:
        yield choose_and_train(recipe, nesting, checkpoints)


def train_monitor(
    recipe: Recipe, network: nn.Module, datasets: Mapping[Part, Dataset], checkpoints: Checkpoints = NO_CHECKPOINTS
) -> tuple[Monitor, bytes, dict[str, Any]]:
    """Returns the monitor, its .tflite and its metrics. `network` comes from `create_network`."""
    material = prepare(recipe, datasets, checkpoints)
    learned = learn(recipe, network, material, checkpoints)
    metrics = {
        "records": {part: len(dataset) for part, dataset in datasets.items()},
        "training_records_refused": len(material.dataset) - len(material.training.accepted),
        "parameters": parameters_of(network),
        "int8": evaluate_monitor(learned.monitor, datasets["test"]),
    }
    return learned.monitor, learned.tflite, metrics | learned.rivals(datasets["test"]) | learned.report


def learn(recipe: Recipe, network: nn.Module, material: Material, checkpoints: Checkpoints = NO_CHECKPOINTS) -> Learned:
    return import_module(f"drivewatch.host.training.{recipe.decision.trainer}").learn(
        recipe, network, material, checkpoints
    )


def identity(recipe: Recipe, network: nn.Module, datasets: Mapping[Part, Dataset]) -> str:
    """Hashes everything that decides what is learned, so that checkpoints are reused only for the same run."""
    data = data_identity(datasets[part] for part in PARTS[:2])
    return digest(recipe.model_dump_json(), code_identity(network, *create_teachers(recipe)), data)
