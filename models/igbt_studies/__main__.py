import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from drivewatch.codegen.errors import DrivewatchError


def main(
    folder: Annotated[Path, Argument(help="Where results are kept. What is there already is not run again.")],
    only: Annotated[list[str] | None, Option(metavar="PATTERN", help="The studies to run, such as 'seed-*'.")] = None,
    timm: Annotated[list[str] | None, Option(metavar="NAME", help="Train this backbone of timm, from scratch.")] = None,
) -> None:
    """Repeat the IGBT paper's studies on our simulator, and try the monitors under noise and drift."""
    from drivewatch.models.igbt_studies.studies import run_studies

    try:
        print(f"Wrote {run_studies(folder, only or ([] if timm else ['*']), timm or [])}")
    except (DrivewatchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 2))


if __name__ == "__main__":
    typer.run(main)
