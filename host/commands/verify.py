import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from drivewatch.codegen.errors import CheckError
from drivewatch.host.options import Json


def verify(
    folder: Annotated[Path, Argument(metavar="DIR", help="What `build` wrote.")],
    on: Annotated[Literal["renode", "qemu"] | None, Option(help="[default: renode, if it has the board]")] = None,
    data: Annotated[Path | None, Option(help="Also check on the captures, or .npy inputs, in this folder.")] = None,
    records: Annotated[int, Option(min=1, help="How many to take from each file of --data.")] = 1,
    report: Annotated[Path | None, Option(metavar="DIR", help="Keep Robot Framework's log and report here.")] = None,
    as_json: Json = False,
) -> None:
    """Run the firmware in an emulator, and compare every stage with Python."""
    from drivewatch.codegen.output import output_folder
    from drivewatch.hil.verify import run_suites
    from drivewatch.host.builds import read_build
    from drivewatch.host.checks import all_vectors

    build = read_build(folder)
    on = on or ("renode" if build.board.renode else "qemu")
    vectors = all_vectors(build.model, data, records)
    print(f"{folder} in {on}:", file=sys.stderr)
    with output_folder(report) if report else nullcontext() as logs, build.start(on, vectors) as bench:
        outcomes = run_suites(bench, logs)

    failures = [{"test": each.test, "message": each.message} for each in outcomes if each.ran and not each.passed]
    matched = [each.passed for each in outcomes if each.is_vector]
    mismatches = matched.count(False) or len(failures)
    summary = {"vectors": len(matched), "mismatches": mismatches, "on": on, "failures": failures}
    for failure in failures:
        print(f"drivewatch: {failure['test']}: {failure['message']}", file=sys.stderr)
    print(
        json.dumps(summary) if as_json else f"{folder}: {sum(matched)} of {len(matched)} vectors equal Python in {on}"
    )
    if failures:
        raise Exit(CheckError.exit_status)
