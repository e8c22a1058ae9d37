"""A whole sweep: from a recipe and what to vary, to a table, a plot and the best recipe."""

import json
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
import tomlkit
from filelock import FileLock
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from drivewatch.codegen.cores import find_core
from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.codegen.output import OutputFolder
from drivewatch.hil.board import choose_board
from drivewatch.hil.cycles import CORE
from drivewatch.hil.toolchain import find_toolchain
from drivewatch.host.data.dataset import data_folder
from drivewatch.host.recipe import Recipe, read_recipe
from drivewatch.host.resolve import find_recipe
from drivewatch.host.training.checkpoints import code_identity, data_identity
from drivewatch.host.training.digest import digest
from drivewatch.host.training.fit import create_network, create_teachers
from drivewatch.host.training.sweep.cost import Cost
from drivewatch.host.training.sweep.plot import plot_curves, plot_sweep
from drivewatch.host.training.sweep.space import Changes, Space, Table, changed, default_space, parse_space
from drivewatch.host.training.sweep.study import Study, key_of
from drivewatch.host.training.sweep.summary import best_of, describe, markdown, name_of, rank
from drivewatch.host.training.sweep.trials import Trials

FORMAT, STUDY_FORMAT = 1, 2
"""The format versions of sweep.json, and of what a trial keeps in the storage."""
STORAGE, LOCK = "study.sqlite", ".lock"
RESULTS, TABLE, PLOT, CURVES, RECIPE = "sweep.json", "sweep.md", "sweep.png", "curves.png", "recipe.toml"


def sweep_recipe(
    recipe: str | Path,
    output: Path | None = None,
    *,
    data: Path | None = None,
    vary: Sequence[str] = (),
    search: bool | None = None,
    trials: int = 12,
    flash: int | None = None,
    ram: int | None = None,
    cycles: int | None = None,
    board: str | None = None,
    storage: str | None = None,
) -> dict[str, Any]:
    """Returns what it writes to sweep.json. By default it searches, unless it is given `vary` and no budget."""
    base = read_recipe(path := find_recipe(str(recipe)))
    table, output = tomllib.loads(path.read_text("utf-8-sig")), output or Path(f"{base.name}-sweep")
    table.pop("choice", None)  # `train` must keep to the candidate that fits the budget.
    target, budget = choose_board(board, None), Cost(flash, ram, cycles)
    if cycles and target.core != CORE:
        raise InputError(f"cycles are modelled for a {CORE} only, and {target.name} has a {target.core}")
    (results := OutputFolder(output, "sweep", [path, data])).check([RESULTS, TABLE, PLOT, CURVES, RECIPE])
    find_toolchain(find_core(target.core))
    space = parse_space(vary) or default_space(base, create_network(base))
    search = not vary or budget != Cost() if search is None else search
    singles: list[Changes] = [{}, *({key: value} for key in space for value in space[key].values)]
    runner = Trials(table, path, data, target, budget)
    code = _code_identities(runner, space)
    datasets = runner.datasets(base)
    name = digest(
        STUDY_FORMAT, json.dumps(table, sort_keys=True), code, data_identity(datasets.values()), target.name, budget
    )
    name = f"{base.name}-{digest(name, sorted(space.items()) if search else None)[:16]}"

    output.mkdir(parents=True, exist_ok=True)
    with _opened(storage, output, name, base.seed) as study:
        with FileLock(output / LOCK):
            study.plan([{}] if search else singles)
        study.work(runner.evaluate, space if search else {}, trials)
        outcomes = {key_of(each["changes"]): each for each in study.outcomes()}
    found = list(outcomes.values()) if search else [outcomes[key_of(changes)] for changes in singles]
    report = {
        "format": FORMAT,
        "name": base.name,
        "study": name,
        "mode": "search" if search else "one_at_a_time",
        "data": "captures" if data_folder(base, data) else "simulated",
        "validation_records": len(datasets["validation"]),
        "board": target.name,
        "budget": asdict(budget),
        "space": {key: asdict(values) for key, values in space.items()},
        "trials": found,
        "best": best_of(found),
    }
    _write(results, report, runner, table)
    if not report["best"]:
        closest = describe(min(found, key=rank))
        raise CheckError(f"none of the {len(found)} candidates will do; see {output / RESULTS}. The closest: {closest}")
    return report | {"recipe": str(output / RECIPE), "plot": str(output / PLOT)}


def _code_identities(runner: Trials, space: Space) -> list[str]:
    """Hashes the code of all networks in the sweep. It refuses a key, such as a misspelt one, that no value fits."""
    found = {_code_identity(runner.recipe({}))}
    for key, values in space.items():
        errors = []
        for value in values.values:
            try:
                recipe = runner.recipe({key: value})
                if key.split(".")[-1] in ("source", "network", "teacher"):
                    found.add(_code_identity(recipe))
                else:
                    create_network(recipe)
                    break
            except InputError as error:
                errors.append(error)
        if len(errors) == len(values.values):
            raise InputError(f"no value of {key} suits the recipe: {errors[0]}")
    return sorted(found)


def _code_identity(recipe: Recipe) -> str:
    return code_identity(create_network(recipe), *create_teachers(recipe))


@contextmanager
def _opened(url: str | None, output: Path, name: str, seed: int) -> Iterator[Study]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    own = URL.create("sqlite", database=str((output / STORAGE).resolve()), query={"timeout": "120"})
    where = "the database of --storage" if url else output / STORAGE  # A URL may hold a password.
    try:
        with FileLock(output / LOCK):  # Two workers that start together must not both create the tables.
            try:
                storage = optuna.storages.RDBStorage(url or own.render_as_string())
            except (ImportError, RuntimeError) as error:
                raise InputError(f"cannot open {where}: {error}") from error
            study = Study(storage, name, seed)
        yield study
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise InputError(f"cannot use {where}: {str(error).splitlines()[0]}") from error


def _write(output: OutputFolder, report: dict[str, Any], runner: Trials, table: Table) -> None:
    with FileLock(output.path / LOCK), output.writing() as folder:
        (folder / RESULTS).write_text(json.dumps(report, indent=1) + "\n")
        (folder / TABLE).write_text(markdown(report), encoding="utf-8")
        plot_sweep(report, folder / PLOT)
        plot_curves(report, folder / CURVES)
        if best := report["best"]:
            moved = _moved(changed(table, best["changes"]), runner.recipe(best["changes"]), output.path)
            heading = (
                f"# The best of {len(report['trials'])} candidates: {json.dumps(name_of(best['changes']))[1:-1]}\n"
            )
            (folder / RECIPE).write_text(heading + tomlkit.dumps(moved), encoding="utf-8")


def _moved(table: Table, parsed: Any, folder: Path) -> Table:
    """Rewrites the recipe's relative paths for another folder. A path is any text that reading makes absolute."""
    result = dict(table)
    for key, value in table.items():
        read = getattr(parsed, key, None)
        if isinstance(value, dict):
            result[key] = _moved(value, read, folder)
        elif isinstance(read, str) and read != value and Path(read).is_absolute():
            result[key] = Path(os.path.relpath(read, folder.resolve())).as_posix()
    return result
