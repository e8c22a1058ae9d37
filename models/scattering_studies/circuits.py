"""Which faults of a circuit give the same output, whatever reads it, and where the paper's method loses information."""

from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from drivewatch.host.data.cases import simulator_of
from drivewatch.host.data.dataset import load_dataset
from drivewatch.host.evaluation.metrics import evaluate_monitor, score
from drivewatch.host.frontend.signal import Reals
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe
from drivewatch.host.spice import FaultyCircuit
from drivewatch.host.training.features import design_frontend
from drivewatch.models.scattering_studies.trials import with_fixed_wavelets
from drivewatch.models.studies import Rows, Split, with_stage

POINTS = 24
"""This many values are simulated along each faulty range."""
ALIKE = 2
"""At this many standard deviations of the noise apart, the best possible test errs once in six."""


def mimics(recipe: Recipe) -> Rows:
    """Finds for each component the other one whose faults give the most similar output, without noise."""
    simulator = simulator_of(recipe)
    assert isinstance(simulator, FaultyCircuit)
    circuit, sampling = simulator.circuit, (recipe.sensor.rate_hz, simulator.samples, simulator.substeps)
    curves = {
        name: np.array(
            [[circuit.response({name: at}, *sampling) for at in np.linspace(*ends, POINTS)] for ends in one.faulty]
        )
        for name, one in circuit.components.items()
    }
    rows = []
    for name, own in curves.items():
        apart = {other: distances(own, curves[other]) / simulator.noise_v for other in curves if other != name}
        nearest = min(apart, key=lambda other: float(np.median(apart[other])))
        rows.append(
            {"Fault": name, "Nearest": nearest, "Median distance": f"{np.median(apart[nearest]):.1f}"}
            | {f"Share within {ALIKE}": float(np.mean(apart[nearest] < ALIKE))}
        )
    return rows


def distances(points: Reals, curves: Reals) -> Reals:
    """Returns each point's distance to the nearest of some polylines, which are [curves, corners, coordinates]."""
    size = curves.shape[-1]
    steps = np.diff(curves, axis=1).reshape(-1, size)
    offsets = points.reshape(-1, 1, size) - curves[:, :-1].reshape(-1, size)
    along = ((offsets * steps).sum(axis=2) / (steps**2).sum(axis=1).clip(1e-30)).clip(0, 1)
    return np.linalg.norm(offsets - along[..., None] * steps, axis=2).min(axis=1)


def alternatives(recipe: Recipe, split: Split) -> Rows:
    return [_row(f"Fixed `{name}`, int8", scores) for name, scores in with_fixed_wavelets(recipe, split).items()]


def losses(recipe: Recipe, split: Split) -> Rows:
    """Scores classifiers in float on the validation part, after each step of the front end with Haar's wavelet."""
    training, held_out = split["train"], split["validation"]
    frontend = design_frontend(with_stage(recipe, "scatter", wavelet="haar"), training)
    known, unknown = (frontend.apply(each.values, None, each.reasons)[0] for each in (training, held_out))
    rows = []
    for title, stage, model in (
        ("Nearest record, on the samples", "window", KNeighborsClassifier(1)),
        ("Nearest record, on the averages", "scatter", KNeighborsClassifier(1)),
        ("Nearest record, on int8", "to_int8", KNeighborsClassifier(1)),
        ("SVM with a Gaussian kernel, on int8", "to_int8", SVC(C=1000)),
        ("Linear SVM, on int8", "to_int8", SVC(kernel="linear", C=0.01)),
    ):
        model.fit(known[stage].reshape(len(training), -1).astype(float), training.classes[:, 0])
        verdicts = model.predict(unknown[stage].reshape(len(held_out), -1).astype(float))[:, None]
        rows.append(_row(title, score(recipe, held_out.classes, verdicts, held_out.reasons)))
    return rows


def further_circuits(monitor: Monitor, seeds: int) -> Rows:
    """Scores all of the simulator's cases under each of the next seeds, which the monitor has not met."""
    recipes = (monitor.recipe.model_copy(update={"seed": monitor.recipe.seed + 1 + at}) for at in range(seeds))
    return [_row(f"Seed {each.seed}", evaluate_monitor(monitor, load_dataset(each, None))) for each in recipes]


def _row(title: str, scores: dict[str, Any]) -> dict[str, Any]:
    return {"Model": title, "By class": scores["accuracy"], "By group": scores["group_accuracy"]}
