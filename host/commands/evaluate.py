import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from drivewatch.host.options import Json


def evaluate(
    model: Annotated[str, Argument(help="A shipped monitor's name or a bundle's folder.")],
    data: Annotated[Path | None, Option(help="A folder of labelled captures, in place of the simulator.")] = None,
    split: Annotated[
        Literal["test", "validation", "train", "all"],
        Option(help="The part to score. `all` is for recordings that training never saw."),
    ] = "test",
    as_json: Json = False,
) -> None:
    """Score the int8 monitor, front end included, on held-out data. A refusal counts as wrong."""
    from drivewatch.host.bundle import read_bundle
    from drivewatch.host.dataset import load_dataset
    from drivewatch.host.evaluation import evaluate_monitor
    from drivewatch.host.resolve import find_bundle

    monitor = read_bundle(find_bundle(model)).monitor
    scores = evaluate_monitor(monitor, load_dataset(monitor.recipe, None if split == "all" else split, data))
    origin = "captures" if data else "simulated"
    if as_json:
        print(json.dumps({"monitor": monitor.recipe.name, "data": origin, "split": split, **scores}))
        return
    print(
        f"{monitor.recipe.name}: accuracy {scores['accuracy']:.2%} on {scores['records']} records ({split}, {origin})"
    )
    for name, row in scores["confusion"].items():
        mistakes = "".join(f"; {count} read as {read}" for read, count in row.items() if read != name)
        print(f"  {name}: {row.get(name, 0)} of {sum(row.values())} right{mistakes}")
    for reason, count in scores["refused"].items():
        print(f"  refused as {reason}: {count} records")
