"""The `drivewatch` command."""

import importlib
import io
import json
import pkgutil
import sys
from typing import Annotated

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


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"drivewatch {version('drivewatch')}")
        raise typer.Exit


@app.callback()
def _group(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Holds the options that come before a subcommand."""


for _module in pkgutil.iter_modules(commands.__path__):
    _command = getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name)
    app.command(short_help=_command.__doc__.splitlines()[0])(_command)  # By default the list cuts it short.


def main(app: typer.Typer = app) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' names need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Without --json, typer itself reports a faulty command line, with the usage.
        # On Windows it would also expand wildcards, even in a quoted pattern that is meant for us.
        sys.exit(app(standalone_mode="--json" not in sys.argv, windows_expand_args=False) or 0)
    except typer.TyperException as error:
        _fail(error.format_message(), InputError.exit_status)
    except DrivewatchError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), InputError.exit_status)


def _fail(message: str, exit_status: int) -> None:
    print(f"drivewatch: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    sys.exit(exit_status)
