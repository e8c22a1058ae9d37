"""The `drivewatch` command."""

import importlib
import json
import pkgutil
import sys

import typer

from drivewatch.codegen.errors import DrivewatchError, InputError
from drivewatch.host import commands

app = typer.Typer(
    help="From recordings of an electric drive to verified Cortex-M firmware.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _group() -> None:
    """Keeps subcommands as subcommands, however few there are."""


for _module in pkgutil.iter_modules(commands.__path__):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))


def main() -> None:
    try:
        app()
    except DrivewatchError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), InputError.exit_status)


def _fail(message: str, exit_status: int) -> None:
    print(f"drivewatch: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    sys.exit(exit_status)
