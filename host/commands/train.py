import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from drivewatch.host.options import Json, Output
from drivewatch.host.training import require_libraries


def train(
    recipe: Annotated[str, Argument(help="A shipped monitor's name or a recipe's file.")],
    output: Output,
    data: Annotated[Path | None, Option(help="A folder of labelled captures, in place of the simulator.")] = None,
    as_json: Json = False,
) -> None:
    """Train a recipe's network, quantize it to int8, score it and write a bundle."""
    require_libraries()
    from drivewatch.host.resolve import find_recipe

    path = find_recipe(recipe)
    from drivewatch.host.training.pipeline import train_bundle

    metrics = train_bundle(path, data, output)
    if as_json:
        print(json.dumps({"bundle": str(output), "accuracy": metrics["int8"]["accuracy"], **metrics}))
        return
    if refused := metrics["training_records_refused"]:
        print(f"The front end refused {refused} training records, which were left out; see `evaluate --split train`")
    scores = ", ".join(f"{name} {metrics[name]['accuracy']:.2%}" for name in ("int8", "float", "baseline"))
    print(f"Wrote {output}\nAccuracy on {metrics['records']['test']} test records ({metrics['data']}): {scores}")
